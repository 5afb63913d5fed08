use mcp_receipt_core::{Held, State, Verdict};

use super::{faults::Failure, *};
use crate::Archived;

impl Bench {
    fn archive(&self) -> Result<Archived, Error> {
        let keys = Arc::new(KeyRing::at(&self.home()));
        self.file()?.archive(keys, Secret::at(&self.home())?)
    }

    /// The labels in the archives and then in the log. Each must be intact, and lead to the next.
    fn labels_of_series(&self) -> Vec<String> {
        let mut labels = Vec::new();
        let mut paths = self.file().unwrap().archives().unwrap();
        paths.push(self.log());
        let mut follows = None;
        for path in paths.iter().rev() {
            let snapshot = self
                .file()
                .unwrap()
                .beside(path)
                .unwrap()
                .snapshot()
                .unwrap();
            let mut options = read_options(snapshot.remembered());
            options.held.extend(follows.map(Held::Given));
            let trust = Trust::Only(vec![KeyRing::at(&self.home()).current().unwrap()]);
            let mut own = Vec::new();
            let report = verify(snapshot.read_from(0).unwrap(), &trust, &options, |entry| {
                own.extend(entry.body().get("method").and_then(|label| label.decode()));
            });
            let report = report.unwrap();
            assert_eq!(
                report.status,
                Status::Intact,
                "{path:?}: {:?}",
                report.problem
            );
            labels.splice(..0, own);
            follows = report.follows;
        }
        assert_eq!(follows, None);
        labels
    }
}

fn with_pending_code() -> (Bench, Ledger) {
    let bench = Bench::new();
    let running = bench.open().unwrap();
    start(&running, "v1")
        .and_then(|_| start(&running, "v2"))
        .unwrap();
    add(&running, "before").unwrap();
    running.checkpoint().unwrap();
    (bench, running)
}

#[test]
fn a_kill_or_a_failure_at_each_step_loses_nothing() {
    for failure in [Failure::Killed, Failure::Refused, Failure::Persisted] {
        let mut outcomes = [0; 2];
        for step in 0.. {
            let (bench, running) = with_pending_code();
            bench.plan.lock().strike = Some((step, None, failure));
            let _ = bench.archive();
            let plan = std::mem::take(&mut *bench.plan.lock());
            if !plan.struck {
                break;
            }
            let place = format!("{failure:?} at {:?}", plan.operations[step]);
            let at_once = bench.verify_with(|_| {});
            assert_ne!(at_once.status, Status::Damaged, "{place}");
            outcomes[usize::from(at_once.follows.is_some())] += 1;

            // A sync that fails stops every writer, as it does anywhere.
            let writer = match bench.file().unwrap().check_not_stopped() {
                Ok(()) => running,
                Err(_) => bench.recover().and_then(|_| bench.open()).unwrap(),
            };
            add(&writer, "running").expect(&place);
            add(&bench.open().expect(&place), "restarted").unwrap();
            bench.archive().expect(&place);
            add(&writer, "after").expect(&place);
            drop(writer);
            assert_eq!(
                bench.labels_of_series(),
                ["before", "running", "restarted", "after"],
                "{place}"
            );
            let report = bench.intact();
            assert_eq!(
                (report.verdict(), report.drift[0].to),
                (Verdict::Drifted, Hash::of(b"v2"))
            );
            assert_eq!(
                bench.file().unwrap().remembered().unwrap(),
                report.checkpoint,
                "{place}"
            );
        }
        assert!(outcomes.iter().all(|count| *count > 10), "{outcomes:?}");
    }
}

#[test]
fn a_writer_that_sleeps_through_several_archives_goes_on_in_the_last() {
    let (bench, sleeper) = with_pending_code();
    let tag = || {
        sleeper
            .write(|page| Ok(page.tag(&Hash::default())))
            .unwrap()
    };
    let before = tag();
    for number in 1..=3 {
        let name = format!("log.archive-000{number}.cbor");
        assert_eq!(
            bench.archive().unwrap().path,
            bench.folder.path().join(name)
        );
    }
    add(&sleeper, "after").unwrap();
    assert_eq!(bench.labels_of_series(), ["before", "after"]);
    assert_eq!(tag(), before);
}

#[test]
fn an_archive_that_was_moved_away_keeps_its_number() {
    let (bench, _running) = with_pending_code();
    fs::remove_file(bench.archive().unwrap().path).unwrap();
    assert!(
        bench
            .archive()
            .unwrap()
            .path
            .ends_with("log.archive-0002.cbor")
    );
}

#[test]
fn an_archive_that_is_put_back_in_its_successors_place_is_a_swap() {
    let (bench, running) = with_pending_code();
    let archive = bench.archive().unwrap().path;
    add(&running, "after").unwrap();
    mcp_receipt_platform::rename_over(&archive, &bench.log()).unwrap();
    assert_refused(add(&running, "lost"), "another log");
    assert_refused(bench.open(), "another log");
}

#[test]
fn a_damaged_log_is_not_archived() {
    let (bench, running) = with_pending_code();
    (0..200).for_each(|_| _ = add(&running, "so that writers start from a summary"));
    drop(running);
    bench.edit(|bytes| bytes[900] ^= 1);
    assert_refused(bench.archive(), "damaged");
    assert!(bench.file().unwrap().archives().unwrap().is_empty());
}

#[test]
fn a_reader_inherits_from_the_archives_that_lead_up_to_the_log_and_from_no_other() {
    let (bench, _running) = with_pending_code();
    let archives = [(); 2].map(|()| bench.archive().unwrap().path);
    let knows_files = || {
        let state = bench.file().unwrap().inherited(&State::default()).unwrap();
        state.drift().servers().contains_key("files")
    };
    assert!(knows_files());
    fs::remove_file(&archives[1]).unwrap();
    assert!(!knows_files());
}
