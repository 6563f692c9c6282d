"""A sweep whose `--storage` is separate from its working copy."""

import pytest

from orchestrator import InputError, status
from orchestrator.experiment.events import StartEvent
from orchestrator.experiment.journal import Journal
from orchestrator.experiment.remote import JournalUploader, publish_files, pull_journal, read_remote_journal
from tests.helpers import simulate_search


@pytest.fixture
def interrupted_plan(create_plan, tmp_path):
    """A plan whose sweep was interrupted before it uploaded its last result."""
    plan = create_plan("backbone", storage=tmp_path / "shared", trials=5)
    directory = plan.directory
    directory.write_spec(plan.spec)
    journal = Journal(directory.journal_path)
    journal.append_event(StartEvent())
    publish_files(directory, directory.spec_path, directory.journal_path)
    uploader = JournalUploader(directory)

    def upload_and_score(config, steps):
        uploader.upload_new_events()
        return config["model.channels"] / 100

    simulate_search(plan, upload_and_score, journal, max_task_count=4)
    return plan


def test_storage_holds_prefix_of_local_journal(interrupted_plan, tmp_path):
    directory = interrupted_plan.directory
    assert directory.journal_path.read_bytes().startswith(read_remote_journal(directory.remote))
    assert len(status(tmp_path / "shared").trials) >= 2


def test_pull_keeps_local_events_that_were_not_uploaded(interrupted_plan):
    directory = interrupted_plan.directory
    pull_journal(directory)
    assert len(directory.journal_path.read_bytes()) > len(read_remote_journal(directory.remote))


def test_new_working_copy_resumes_from_storage(create_plan, interrupted_plan, tmp_path):
    plan = create_plan("backbone", storage=tmp_path / "shared", out=tmp_path / "other head")
    assert plan.spec.id == interrupted_plan.spec.id
    pull_journal(plan.directory)
    assert plan.directory.journal_path.read_bytes() == read_remote_journal(interrupted_plan.directory.remote)


def test_storage_of_different_sweep_is_rejected(create_plan, interrupted_plan, tmp_path):
    with pytest.raises(InputError, match="shared holds a different sweep"):
        create_plan("backbone", storage=tmp_path / "shared", out=tmp_path / "other", seed=1)


def test_downloaded_storage_opens_without_original(create_plan, tmp_path):
    plan = create_plan("backbone", storage=tmp_path / "shared", trials=3)
    directory = plan.directory
    directory.write_spec(plan.spec)
    simulate_search(plan, lambda config, steps: 0.5, Journal(directory.journal_path))
    publish_files(directory, directory.spec_path, directory.journal_path)
    summary = status((tmp_path / "shared").rename(tmp_path / "download"))
    assert (len(summary.trials), summary.storage) == (3, str(tmp_path / "download"))
