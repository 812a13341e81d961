#include "pipelines/remote/join.h"

#include "common/base/files.h"
#include "common/base/process.h"
#include "common/net/link.h"
#include "common/run/plan.h"
#include "pipelines/cli/live_processes.h"
#include "pipelines/remote/child_process.h"
#include "pipelines/remote/join_setup.h"

#include <math.h>
#include <signal.h>
#include <unistd.h>

/* Seconds of silence before it says so, and for which the role may take to end. */
static const double complain_after = 10, parting = 15;

typedef struct {
    RoleKind kind;
    const Request *request;
    Config own;
    Network network;
    Link link;

    Lodging lodging;
    pid_t child;  /* or 0 */
    Buffer terms; /* under which it was started */
    bool lodged;  /* its folder is ready, and its data has yet to be found the run's */
    int pending;  /* answers that lacked a digest */
    bool wants_files, finished, complained;
    double heard, ask_at, patience;
} Guest;

static const Route *route(const Guest *g) {
    return &g->network.routes[CHANNEL_JOIN];
}

static Path whereabouts(const Guest *g) {
    return route(g)->local     ? path_format("of %s", path_short(g->own.run.dir))
           : *route(g)->listen ? path_format("that dials %s", route(g)->listen)
                               : path_format("at %s", route(g)->dial[0]);
}

/* On the trainer's machine, the run's folder says where its sockets are, once there is one. */
static bool open_link(Guest *g, Error *error) {
    Plan plan = {0};
    Error absent;
    const bool moved = route(g)->local && plan_read(&plan, g->own.run.dir, &absent) &&
                       strcmp(plan.sockets.text, g->network.folder.text) != 0;
    plan_free(&plan);
    if (route(g)->local ? !moved : g->link.socket != NULL) return true;
    link_close(&g->link);
    g->network.folder = plan.sockets;
    return link_use(&g->link, &g->network, CHANNEL_JOIN, 1, error);
}

static Path name_of(const Guest *g) {
    return path_format("%s-%lld", role_names[g->kind], (long long)g->lodging.instance);
}

static bool send_join(Guest *g) {
    Message join = link_message(&g->link, "join");
    message_put_integer(&join, "files", g->wants_files);
    char host[HOST_NAME_MAX + 1] = "";
    if (g->child > 0 && gethostname(host, HOST_NAME_MAX) == 0) {
        message_put_text(&join, "name", bytes_of(name_of(g).text));
        message_put_text(&join, "host", bytes_of(host));
    }
    message_put_hash(&join, "pipeline", g->lodging.pipeline);
    for (DataKind kind = 0; kind < DATA_KINDS; kind++)
        message_put_hash(&join, data_kind_keys[kind], g->lodging.digests[kind]);
    return link_send(&g->link, NULL, &join);
}

static bool ask(Guest *g, Error *error) {
    if (!open_link(g, error)) return false;
    const bool sent = g->link.socket && send_join(g);
    /* A tokenizer may take a while on a slow link. */
    g->patience = g->wants_files && sent ? fmin(2 * g->patience, 16) : REPEAT_AFTER;
    g->ask_at = clock_now() + (sent ? g->patience : REPEAT_AFTER / 10);
    if (clock_now() > g->heard + (double)g->own.net.timeout)
        return FAIL(error, FAILURE, "no word from the trainer %s within net.timeout=%s s",
                    whereabouts(g).text, label_count(g->own.net.timeout).text);
    if (g->complained || clock_now() < g->heard + complain_after) return true;
    g->complained = true;
    say("No word from the trainer %s; still waiting%s", whereabouts(g).text,
        route(g)->local
            ? ""
            : ". If it runs, check the ports, and that each side knows the other's key");
    return true;
}

static bool check_status(const Guest *g, int status, Error *error) {
    return status == 0 || status == STOPPED ||
           FAIL(error, status == BAD_INPUT ? BAD_INPUT : FAILURE, "the %s ended with status %d",
                role_names[g->kind], status);
}

static bool end_role(Guest *g, Error *error) {
    if (g->child <= 0) return true;
    int status;
    /* In the other order, SIGCONT could cancel the stop that LeakSanitizer awaits at the exit. */
    kill(g->child, SIGCONT);
    kill(g->child, SIGTERM);
    while (!child_wait(g->child, parting, &status)) kill(g->child, SIGKILL);
    g->child = 0;
    return check_status(g, status, error);
}

static bool lodge(Guest *g, Error *error) {
    Error stale; /* what it could not deliver stays in its spool */
    end_role(g, &stale);
    g->lodged = lodging_prepare(&g->lodging, g->kind, g->link.fields, g->request, &g->own, error);
    g->ask_at = 0;
    return g->lodged;
}

static bool start_role(Guest *g, Error *error) {
    g->lodged = false;
    g->ask_at = 0;
    Path program = path_beside_program(path_format("millrace-%s", role_names[g->kind]).text);
    Path instance = path_format("%lld", (long long)g->lodging.instance);
    char serve[] = "serve";
    say("Joined the trainer %s, as %s", whereabouts(g).text, name_of(g).text);
    g->child = child_start(
        (char *[]){program.text, serve, g->lodging.folder.text, instance.text, NULL}, false, error);
    return g->child > 0;
}

/* The role runs only once the trainer knows the data that it reads, and for as long as that is the
 * same. The data may have been replaced on both sides, so it is read again before a refusal. */
static bool check_data_and_start(Guest *g, Error *error) {
    for (DataKind kind = 0; !g->wants_files && kind < DATA_KINDS; kind++) {
        const uint64_t own = g->lodging.digests[kind],
                       runs = field_hash(g->link.fields, data_kind_keys[kind]);
        if (own && !runs && g->lodged) {
            if (g->pending++ == 2)
                say("Waiting for the trainer's hash of %s", data_kind_keys[kind]);
            return true;
        }
        if (!own || !runs || own == runs) continue;
        if (g->lodged)
            return FAIL(error, BAD_INPUT,
                        "the trainer refuses this %s: %s here is not what the run has; copy the "
                        "run's to this machine",
                        role_names[g->kind], data_kind_keys[kind]);
        buffer_clear(&g->terms);
        return end_role(g, error);
    }
    return !g->lodged || g->wants_files || start_role(g, error);
}

/* A trainer that has come back may have other settings, or even another run. */
static bool follow_terms(Guest *g, Error *error) {
    Fields *welcome = g->link.fields;
    Config settings;
    Buffer terms = {0};
    bool ok = lodging_settings(welcome, g->request, &g->own, &settings, error);
    if (ok) config_write(&settings, &terms);
    buffer_printf(&terms, "%s %s", label_hash(field_hash(welcome, "run")).text,
                  label_hash(field_hash(welcome, "stamp")).text);
    config_free(&settings);
    const bool changed = ok && !bytes_same(buffer_bytes(&terms), buffer_bytes(&g->terms));
    const bool complete = field_data(welcome, "config.json").size > 0;
    if (changed && !complete && !g->wants_files) g->ask_at = 0;
    g->wants_files = changed && !complete;
    if (changed && complete) {
        buffer_clear(&g->terms);
        buffer_append(&g->terms, terms.data, terms.size);
        ok = lodge(g, error);
    }
    buffer_free(&terms);
    return ok;
}

static bool take_welcome(Guest *g, Error *error) {
    if (g->complained && g->child > 0) say("The trainer is back");
    g->complained = false;
    g->finished = field_count(g->link.fields, "finished") > 0;
    const bool ok = g->finished || (follow_terms(g, error) && check_data_and_start(g, error));
    g->heard = clock_now();
    return ok;
}

static bool attend(Guest *g, Error *error) {
    say("Waiting for the trainer %s", whereabouts(g).text);
    g->heard = clock_now();
    while (!g->finished) {
        int status;
        if (!stop_check(error)) return false;
        if (g->child > 0 && child_wait(g->child, 0, &status)) {
            g->child = 0;
            return check_status(g, status, error) && FAIL(error, STOPPED, "stopped");
        }
        if (clock_now() >= g->ask_at && !ask(g, error)) return false;
        link_wait(&g->link, stop_bell(), fmin(g->ask_at - clock_now(), PULSE / 4));
        while (g->link.socket && !g->finished && link_receive(&g->link))
            if (link_received(&g->link, "welcome") && !take_welcome(g, error)) return false;
    }
    /* The sinks report how the run ended. */
    return g->kind != ROLE_LOGGER || g->child == 0 ||
           file_replace(path_join(g->lodging.folder.text, EXIT_STATUS_FILE).text, bytes_of("0\n"),
                        error);
}

static void interrupt(int number) {
    (void)number;
    raise(SIGTERM);
}

bool guest_serve(RoleKind kind, const Request *request, Error *error) {
    Guest g = {kind, request, .network.run = "", .lodging.lock = -1, .patience = REPEAT_AFTER};
    signal(SIGINT, interrupt);
    unsetenv("MILLRACE_SUPERVISOR");
    Error later;
    bool ok = stop_install(error) && request_read(request, &g.own, error) &&
              network_plan(&g.network, &g.own, kind, true, error) &&
              network_start(&g.network, error) && attend(&g, error);
    ok = end_role(&g, ok ? error : &later) && ok;
    if (ok && kind == ROLE_LOGGER && route(&g)->local) {
        unlink(path_join(g.network.folder.text, channel_names[CHANNEL_METRICS]).text);
        rmdir(g.network.folder.text);
    }
    if (ok) say("The run is over");
    link_close(&g.link);
    network_stop(&g.network);
    if (g.lodging.lock >= 0) close(g.lodging.lock);
    buffer_free(&g.terms);
    config_free(&g.own);
    return ok;
}
