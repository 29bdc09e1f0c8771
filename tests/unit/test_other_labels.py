"""A run started by an unrelated label repeats the verdict of the commit's test run."""

import pytest

from accelci.ci_providers.github_runs import LABEL_TITLE


@pytest.fixture
def repeat(scratch, github):
    env = {"GITHUB_ACTIONS": "true", "GITHUB_REPOSITORY": "a/b", "GITHUB_RUN_ID": "1"}
    env |= {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": "none"}
    return lambda **more: scratch.session("ci_report", "--repeat-verdict", **env | more)


def test_only_the_commits_newest_run_with_tests_counts(github, repeat):
    github.add("success", commit="older")
    repeat().expect(1, "No run has tested this commit")
    github.add("success")
    github.add("cancelled")
    github.add("success", LABEL_TITLE)
    repeat().expect(1, "tests has not passed", "/runs/3>")


def test_it_waits_for_a_run_in_progress_and_outlasts_a_fault(github, repeat):
    github.add("failure")
    running = github.add(None)
    github.on("workflows", (502, {}))

    def end_at_the_third_request():
        if github.count("workflows") == 3:
            running.update(status="completed", conclusion="success")

    github.on("workflows", end_at_the_third_request, times=2)
    repeat().expect(0, "have passed", "/runs/2")
    assert github.count("workflows") == 3


def test_it_is_never_green_without_an_answer(github, repeat):
    github.add("success")
    repeat(GITHUB_TOKEN="").expect(1, "GITHUB_TOKEN is not set")
    github.on("runs", (403, {}))
    repeat().expect(1, "`actions: read`", "exit code 3")
