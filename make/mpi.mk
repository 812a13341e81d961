# Several ranks need MPI, which one small library links. MPI=no leaves it out.

MPICC ?= $(shell command -v mpicc)
MPI ?= $(if $(MPICC),yes,no)
MPI_LIBRARY := $(if $(filter yes,$(MPI)),$(BUILD)/libexec/millrace/libmillrace-mpi.so)
MPI_INCLUDES = $(patsubst -I%,-isystem %,$(filter -I%,$(shell $(MPICC) -show)))

all: $(MPI_LIBRARY)

$(BUILD)/libexec/millrace/libmillrace-mpi.so: trainer/distributed/mpi/communicator.c trainer/distributed/mpi/communicator.h Makefile make/mpi.mk
	@echo "link $@" && mkdir -p $(@D)
	@$(MPICC) $(LANGUAGE) $(MPI_INCLUDES) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -fPIC -shared -o $@ $<

tidy/trainer/mpi/world.c: LANGUAGE += $(MPI_INCLUDES)
