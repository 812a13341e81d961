#include "pipelines/plan/placement.h"

#include "common/base/environment.h"
#include "common/base/files.h"
#include "common/base/list.h"
#include "common/base/process.h"
#include "common/base/text.h"

#include <ctype.h>
#include <sys/stat.h>

enum { UNKNOWN = 0, USUAL_HOST_GPUS = 8, MOST_SLOTS = 1 << 16, LARGEST_HOSTFILE = 1 << 20 };

/* The machines that a launcher is given. Starts as {0}. */
typedef struct {
    int64_t hosts, slots, first_slots;
    Label first;      /* the name of the first */
    int64_t per_host; /* above 0, the ranks that each is told to take */
    bool in_turn;     /* ranks go round the hosts, and do not fill one after the other */
    bool unclear;
} Placement;

/* The number that a text starts with, or 0. */
static int64_t leading_count(const char *text) {
    const long long count = isdigit((unsigned char)*text) ? strtoll(text, NULL, 10) : 0;
    return count < MOST_SLOTS ? count : MOST_SLOTS;
}

/* From "name", "name:4" or "name slots=4". Naming the first again adds to its slots. */
static void add_host(Placement *p, const char *entry, int64_t unstated) {
    const size_t size = strcspn(entry, ": \t");
    const char *stated = strstr(entry, "slots=");
    const int64_t slots = entry[size] == ':' ? leading_count(entry + size + 1)
                          : stated           ? leading_count(stated + strlen("slots="))
                                             : unstated;
    const Label name = label_format("%.*s", (int)(size < 255 ? size : 255), entry);
    const bool again = p->hosts > 0 && strcmp(name.text, p->first.text) == 0;
    if (p->hosts == 0) p->first = name;
    if (p->hosts == 0 || again) p->first_slots += slots;
    p->hosts += !again;
    p->slots += slots;
}

static void add_hosts(Placement *p, const char *names) {
    SCOPED(buffer_free) Buffer list = {0};
    list_from_commas(names, &list);
    Path entry;
    for (const char *rest = buffer_text(&list); list_next(&rest, &entry);)
        add_host(p, entry.text, 1);
}

/* Open MPI gives a host that states no slots one for each core. */
static void add_hostfile(Placement *p, const char *path) {
    SCOPED(mapping_close) Mapping file = {0};
    Error left_to_the_launcher;
    const int64_t cores = processor_cores();
    /* A pipe can be read only once. */
    struct stat kind;
    if (stat(path, &kind) == 0 && S_ISREG(kind.st_mode))
        (void)mapping_open_within(&file, path, LARGEST_HOSTFILE, &left_to_the_launcher);
    for (Bytes rest = text_skip_bom(file.bytes), line; text_next_line(&rest, &line);) {
        line = text_cut(text_trim(line), 255);
        Label entry = label_format("%.*s", (int)line.size, line.data);
        entry.text[strcspn(entry.text, "#")] = '\0';
        if (*entry.text) add_host(p, entry.text, cores);
    }
    p->unclear |= p->hosts == 0;
}

static void read_mapping(Placement *p, const char *policy) {
    const bool per_resource = bytes_start_with(bytes_of(policy), "ppr:");
    if (per_resource && strstr(policy, ":node"))
        p->per_host = leading_count(policy + strlen("ppr:"));
    else if (per_resource || bytes_start_with(bytes_of(policy), "seq") || strcasestr(policy, "pe="))
        p->unclear = true;
    p->in_turn = bytes_start_with(bytes_of(policy), "node");
}

/* As Open MPI and MPICH name them, with one dash or two. */
static void read_option(Placement *p, const char *option, const char *value) {
    const char *name = option + strspn(option, "-");
    if (name == option) return;
    if (list_has("H\nhost\nhosts", name)) add_hosts(p, value);
    if (list_has("hostfile\nmachinefile\ndefault-hostfile\nf", name)) add_hostfile(p, value);
    if (list_has("N\nnpernode\nppn", name)) p->per_host = leading_count(value);
    if (strcmp(name, "pernode") == 0) p->per_host = 1;
    if (strcmp(name, "map-by") == 0) read_mapping(p, value);
    p->unclear |= list_has("rf\nrankfile\nnpersocket\nnolocal\napp", name);
}

static Placement read_launcher(const char *launcher) {
    Placement p = {0};
    Path line = path_format("%s", launcher);
    char *rest = line.text + strspn(line.text, " ");
    const Bytes program = bytes_of(path_name(strsep(&rest, " ")));
    /* The options of any other program may mean anything. */
    if (!bytes_start_with(program, "mpirun") && !bytes_start_with(program, "mpiexec"))
        return (Placement){.unclear = rest != NULL};
    const char *option = "";
    for (const char *word; (word = strsep(&rest, " "));) {
        if (!*word) continue;
        read_option(&p, option, word);
        option = word;
    }
    read_option(&p, option, "");
    return p;
}

/* SLURM_TASKS_PER_NODE reads like "8(x2),4". Without it, the ranks are taken to spread evenly. */
static void add_slurm_nodes(Placement *p) {
    const char *nodes = ENVIRONMENT("SLURM_JOB_NUM_NODES"),
               *tasks = ENVIRONMENT("SLURM_TASKS_PER_NODE");
    if (!nodes || leading_count(nodes) == 0) return;
    p->hosts = leading_count(nodes);
    p->first_slots = tasks ? leading_count(tasks) : 0;
    for (const char *item = tasks; item; item = strchr(item, ',')) {
        item += *item == ',';
        const char *end = item + strspn(item, "0123456789");
        const bool repeated = bytes_start_with(bytes_of(end), "(x");
        p->slots += leading_count(item) * (repeated ? leading_count(end + strlen("(x")) : 1);
    }
}

static int64_t place_ranks(const Checks *c) {
    const int64_t ranks = c->config.run.ranks;
    if (c->gpu_bytes > 0) return c->host_gpus > 0 ? c->host_gpus : USUAL_HOST_GPUS;
    Placement p = read_launcher(c->config.run.launcher);
    if (p.per_host > 0) return p.per_host;
    if (p.hosts == 0) add_slurm_nodes(&p);
    if (p.hosts == 0) return p.unclear ? UNKNOWN : ranks;
    /* Ranks beyond the slots are shared out evenly. */
    const int64_t evenly = (ranks + p.hosts - 1) / p.hosts,
                  beyond = ranks > p.slots ? (ranks - p.slots + p.hosts - 1) / p.hosts : 0;
    return p.in_turn || p.unclear ? evenly : p.first_slots + beyond;
}

static int64_t ranks_or(const Checks *c, int64_t if_unknown) {
    if (is_trained(c)) return 0;
    const int64_t placed = place_ranks(c), ranks = c->config.run.ranks;
    return placed == UNKNOWN ? if_unknown : placed < ranks ? placed : ranks;
}

int64_t ranks_here(const Checks *c) {
    return ranks_or(c, 1);
}

int64_t most_ranks_here(const Checks *c) {
    return ranks_or(c, c->config.run.ranks);
}
