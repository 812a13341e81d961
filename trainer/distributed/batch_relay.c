#include "trainer/distributed/batch_relay.h"

void relay_send(const Communicator *comm, int to, const SampleBuffers *samples) {
    size_t sizes[SAMPLE_ARRAYS];
    for (int i = 0; i < SAMPLE_ARRAYS; i++) sizes[i] = samples->arrays[i].size;
    comm->send(COMM_CONTROL, to, sizes, sizeof sizes);
    for (int i = 0; i < SAMPLE_ARRAYS; i++)
        comm->send(COMM_CONTROL, to, samples->arrays[i].data, sizes[i]);
}

bool relay_receive(const Communicator *comm, SampleBuffers *samples, Error *error) {
    size_t sizes[SAMPLE_ARRAYS];
    comm->receive(COMM_CONTROL, 0, sizes, sizeof sizes);
    for (int i = 0; i < SAMPLE_ARRAYS; i++) {
        void *room = buffer_extend(&samples->arrays[i], sizes[i]);
        if (!room) return FAIL_MEMORY(error);
        comm->receive(COMM_CONTROL, 0, room, sizes[i]);
    }
    return true;
}
