#include "evaluator/progress.h"

#include "common/base/number.h"
#include "common/base/process.h"

static const double report_every = 5;

bool eval_progress_advance(EvalProgress *p, int64_t count, Error *error) {
    heartbeat();
    p->done += count;
    const double share = p->total > 0 ? (double)p->done / (double)p->total : -1;
    if (!p->metrics) {
        progress_bar_show(&p->bar, share, "%s done", label_count(p->done).text);
    } else if (clock_now() >= p->bar.due) {
        if (p->bar.due > 0) {
            Message record = metrics_record(p->metrics, p->step);
            message_put_real(&record, "eval/progress", share);
            metrics_send(p->metrics, &record);
        }
        p->bar.due = clock_now() + report_every;
    }
    return stop_check(error);
}
