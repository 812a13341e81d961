/* `millrace mine`: the translations in two texts that are not aligned. */
#include "evaluator/commands/commands.h"
#include "evaluator/commands/mining_job.h"

static bool mine(MiningJob *job, char *const *operands, Error *error) {
    const char *const texts[SIDES] = {operands[1], operands[2]};
    return mining_job_open(job, operands[0], texts, SIDES, error) &&
           mining_job_read_texts(job, texts, error) && mining_job_mine(job, error) &&
           mining_print(&job->pairs, job->sides, job->threshold, error);
}

bool mine_command(int argc, char **argv, Error *error) {
    SCOPED(mining_job_close) MiningJob job = MINING_JOB;
    const Option options[] = {
        THRESHOLD_OPTION(job), RETRIEVAL_OPTION(job), MINING_OPTIONS(job), {0}};
    Command command = {
        .name = "mine",
        .usage = "MODEL SRC TRG [OPTION...]",
        .description =
            "Finds the sentences of the files SRC and TRG that translate each other, and prints\n"
            "TSV with the header score, src, trg, best first. Run again, it goes on where it was.\n"
            "MODEL is a folder or a Hugging Face hub id.",
        .options = options,
        .operand_range = {3, 3}};
    return command_parse(&command, argc, argv, error) &&
           (command.helped || mine(&job, command.operands, error));
}
