use gpuhost_plugin_api::{Error, ErrorKind};
use gpuhost_worker::protocol::Cause;
use proptest::prelude::*;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn terms(hang_timeout: Duration, booking: Option<MemoryBooking>) -> Terms {
    Terms { hang_timeout, booking, is_scoped: false, stopped_by: None }
}

/// A context whose commands finish at once.
struct Model {
    ledger: Ledger,
    last: Ticket,
}

impl Model {
    fn new() -> Self {
        Model { ledger: Ledger::new(100, MINUTE), last: 0 }
    }

    /// A new lease, and a buffer that it has made.
    fn lease(&mut self, thread: ThreadKey) -> (LeaseId, ResourceId) {
        let lease = self.ledger.begin_lease(terms(MINUTE, None), thread);
        let (caller, buffer) = (self.ledger.caller(lease, thread), ResourceId(lease.0.get()));
        self.ledger.allocate(caller, buffer, 0).unwrap();
        (lease, buffer)
    }

    fn launch(
        &mut self,
        kernel: LeaseId,
        thread: ThreadKey,
        memory: &[ResourceId],
        cause: Option<Cause>,
    ) {
        let owner = self.ledger.owner(kernel, thread, memory.iter().copied());
        self.ledger.begin_call(owner, memory.iter().copied(), None);
        self.last += 1;
        self.ledger.end_call(owner, Some(self.last));
        if let Some(cause) = cause {
            self.ledger.not_run(NotRun { ticket: self.last, owner, memory: memory.into(), cause });
        }
    }

    fn read(&mut self, (made_by, buffer): (LeaseId, ResourceId), thread: ThreadKey) -> Result<()> {
        let owner = self.ledger.owner(made_by, thread, [buffer].into_iter());
        self.ledger.begin_call(owner, [buffer].into_iter(), Some(self.last));
        self.ledger.end_call(owner, Some(self.last));
        self.ledger.outcome(owner, &Waited { began_at: self.last, up_to: self.last, own: None })
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Launch,
    Refused,
    CancelledByItself,
    CancelledByAnother,
    Read,
}

proptest! {
    /// Every job launches the first one's kernel, on a buffer of its own.
    #[test]
    fn a_job_hears_of_each_of_its_own_failures_and_of_no_other(
        threads in prop::collection::vec(0..3u64, 1..5),
        steps in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&[
            Step::Launch, Step::Refused, Step::CancelledByItself, Step::CancelledByAnother, Step::Read,
        ][..]), 1..90usize), 1..40),
    ) {
        let mut model = Model::new();
        let jobs: Vec<_> = threads.iter().map(|&it| (model.lease(ThreadKey(it)), ThreadKey(it))).collect();
        let (kernel, mut expected) = (jobs[0].0.0, vec![None; jobs.len()]);
        for (job, step, launches) in steps {
            let job = job.index(jobs.len());
            let ((lease, buffer), thread) = jobs[job];
            let (first, up_to) = (model.last + 1, model.last + launches as u64);
            let (cause, news) = match step {
                Step::Read => {
                    let heard = model.read((lease, buffer), thread).err().map(|it| it.kind());
                    prop_assert_eq!(heard, expected[job].take());
                    continue;
                }
                Step::Launch => (None, None),
                Step::Refused => (Some(Cause::Failed(Error::invalid("no"))), Some(ErrorKind::Invalid)),
                Step::CancelledByItself => (Some(Cause::Cancelled(up_to)), None),
                Step::CancelledByAnother => (Some(Cause::Cancelled(up_to)), Some(ErrorKind::Cancelled)),
            };
            (0..launches).for_each(|_| model.launch(kernel, thread, &[buffer], cause.clone()));
            match step {
                Step::CancelledByItself => model.ledger.cancelled(Some(lease), thread, first..=up_to),
                Step::CancelledByAnother => model.ledger.cancelled(Some(lease), ThreadKey(9), first..=up_to),
                _ => {}
            }
            expected[job] = expected[job].or(news);
        }
    }
}

#[test]
fn a_failure_that_its_lease_never_heard_of_reaches_the_next_user_of_its_memory_once() {
    let (mut model, thread) = (Model::new(), ThreadKey(1));
    let (first, input) = model.lease(thread);
    let output = ResourceId(77);
    model.launch(first, thread, &[input], Some(Cause::Cancelled(1)));
    model.launch(first, thread, &[input, output], None);
    model.ledger.end_lease(first);
    model.ledger.release(input, 0);
    let second = model.lease(ThreadKey(2));
    assert_eq!(model.read(second, ThreadKey(2)), Ok(()));
    assert!(model.read((first, output), ThreadKey(2)).is_err());
    assert_eq!(model.read((first, output), ThreadKey(2)), Ok(()));
}

#[test]
fn an_input_that_two_threads_share_passes_no_failure_on_but_reading_its_output_does() {
    let (mut model, [one, other]) = (Model::new(), [ThreadKey(1), ThreadKey(2)]);
    let (first, second, shared) = (model.lease(one), model.lease(other), ResourceId(77));
    model.launch(first.0, one, &[shared, first.1], Some(Cause::Failed(Error::invalid("no"))));
    model.launch(first.0, other, &[shared, second.1], None);
    assert_eq!(model.read(second, other), Ok(()));
    assert!(model.read(first, other).is_err());
    assert!(model.read(first, one).is_err());
}

#[test]
fn each_lease_keeps_its_own_booking_and_timeout() {
    let (mut ledger, thread) = (Ledger::new(100, MINUTE), ThreadKey(1));
    let [small, large] = [1, 5].map(|id| {
        let booking = Some(MemoryBooking { id, bytes: id * 10 });
        let lease = Some(ledger.begin_lease(terms(Duration::from_secs(id), booking), thread));
        Owner { lease, thread }
    });
    assert_eq!(ledger.allocate(large, ResourceId(1), 50), Ok(()));
    assert_eq!(ledger.allocate(small, ResourceId(2), 4), Ok(()));
    let shortage = Shortage { held: 4, limit: 10, is_booked: true };
    assert_eq!(ledger.allocate(small, ResourceId(3), 7), Err(shortage));
    for (owner, ticket) in [(large, 1), (small, 2)] {
        ledger.begin_call(owner, std::iter::empty(), None);
        ledger.end_call(owner, Some(ticket));
    }
    assert_eq!([0, 1, 2].map(|finished| ledger.hang_timeout(finished).as_secs()), [5, 1, 60]);
}

#[test]
fn an_orphan_follows_its_data_and_stays_news_to_the_thread_that_queued_it() {
    let (mut model, [queuer, other]) = (Model::new(), [ThreadKey(1), ThreadKey(2)]);
    let ((first, input), output) = (model.lease(queuer), ResourceId(77));
    model.launch(first, queuer, &[input], Some(Cause::Cancelled(1)));
    model.ledger.end_lease(first);
    let second = model.lease(other).0;
    model.launch(second, other, &[input, output], None);
    model.ledger.release(input, 0);
    model.ledger.end_lease(second);
    let heard = [other, other, queuer, queuer].map(|it| model.read((first, output), it).is_err());
    assert_eq!(heard, [true, false, true, false]);
}
