# Several ranks need MPI, which one small library links. MPI=no leaves it out.

MPICC ?= $(shell command -v mpicc)
MPI ?= $(if $(MPICC),yes,no)
MPI_LIBRARY := $(if $(filter yes,$(MPI)),$(BUILD)/libexec/millrace/libmillrace-mpi.so)
MPI_INCLUDES = $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC) -show)))

all: $(MPI_LIBRARY)

$(BUILD)/objects/mpi.o: $(addprefix trainer/distributed/mpi/communicator.,c h) kernels/ops.h Makefile make/mpi.mk
	@echo "compile $<" && mkdir -p $(@D)
	@$(MPICC) $(LANGUAGE) $(MPI_INCLUDES) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -fPIC -c -o $@ $<

$(BUILD)/libexec/millrace/libmillrace-mpi.so: $(BUILD)/objects/mpi.o
	@echo "link $@" && mkdir -p $(@D)
	@$(MPICC) $(CFLAGS) $(LDFLAGS) -pthread -shared -o $@ $<

tidy/trainer/distributed/mpi/communicator.c: LANGUAGE += $(MPI_INCLUDES)
