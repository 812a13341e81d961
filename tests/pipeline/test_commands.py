import json
import re
import subprocess

import pytest

from harness import MILLRACE, ROOT, read_tokens


@pytest.mark.parametrize("command", ["run", "prepare", "eval", "sample"])
def test_every_command_has_help(work, command):
    assert f"\n  {command} " in work.call("--help").stdout
    assert work.call(command, "--help").stdout.startswith(f"Usage: millrace {command} ")
    assert "usage" in work.refused(command)


def test_selftest_checks_the_cpu_against_the_reference(work):
    report = work.call("selftest", "--device", "cpu", "--no-speed").stdout
    assert re.search(r"(\d+) of \1 cases match the reference.*\n  Ten training steps", report)
    assert work.call("selftest", "--help").stdout.startswith("Usage: millrace selftest ")
    assert "has no bf16" in work.refused("selftest", "--device", "cpu", "--precision", "bf16")


def test_version_and_unknown_commands(work):
    assert re.fullmatch(r"millrace \d+\.\d+\.\d+\n", work.call("--version").stdout)
    assert "unknown command 'trian'" in work.refused("trian")


def test_the_manual_lists_the_keys_of_this_build(work):
    assert work.call("run", "--keys").stdout in (ROOT / "docs/configuration.md").read_text()


def test_a_link_to_the_command_works(work):
    (work / "link").symlink_to(MILLRACE)
    assert subprocess.run([work / "link", "run", "--help"], capture_output=True).returncode == 0


def test_eval_agrees_with_the_run_and_reads_text(work):
    work.run("eval.batches=all")
    count = len(read_tokens(work / "data/val.bin"))
    scores = json.loads(work.call("eval", "run/final").stdout)
    assert scores == {key: work.series(key)[12] for key in scores}
    assert scores["val/tokens"] == (count - 1) // 19 * 19

    (work / "val.txt").write_text((work / "text.txt").read_text()[-count:])
    assert json.loads(work.call("eval", "run/final", "--data", "val.txt").stdout) == scores
    shorter = json.loads(work.call("eval", "run/final", "--seq-len", "7").stdout)
    assert shorter["val/tokens"] == (count - 1) // 7 * 7
    assert "context of 19" in work.refused("eval", "run/final", "--seq-len", "20")
    assert "'final' and 'best'" in work.refused("eval", "run")


def test_sample_is_greedy_unless_given_a_temperature(work):
    work.run()

    def sample(*options):
        return work.call(
            "sample", "run/final", "--prompt", "the ", "--tokens", "30", *options
        ).stdout

    greedy = sample()
    assert greedy == work.series("sample")[12] + "\n"
    assert sample("--temperature", "5", "--top-k", "1") == greedy
    assert sample("--temperature", "1") == sample("--temperature", "1") != greedy
    assert sample("--temperature", "1", "--seed", "2") != sample("--temperature", "1")
    assert len(work.call("sample", "run/final", "--prompt", "the " * 20).stdout) == 281
    assert "no id for 'Q'" in work.refused("sample", "run/final", "--prompt", "the Q")
