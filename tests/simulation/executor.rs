//! Runs tasks in simulated time. A task waits only by sleeping, so their order depends on nothing else.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use proto::units::Millis;

/// When every run begins. Far enough from zero that any span can be taken from it.
const EPOCH: Millis = 1_000_000;

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone, Default)]
pub struct Executor(Rc<Inner>);

#[derive(Default)]
struct Inner {
    elapsed: Cell<Millis>,
    /// When the task that is running wants to go on.
    alarm: Cell<Millis>,
    queued: Cell<u64>,
    tasks: RefCell<BTreeMap<(Millis, u64), Task>>,
}

impl Executor {
    pub fn now(&self) -> Millis {
        EPOCH + self.0.elapsed.get()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.queue(self.0.elapsed.get(), Box::pin(task));
    }

    pub async fn sleep(&self, span: Millis) {
        self.0.alarm.set(self.0.elapsed.get() + span);
        let mut slept = false;
        poll_fn(|_| if std::mem::replace(&mut slept, true) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Runs until `main` ends, and then drops every other task.
    pub fn run(&self, main: impl Future<Output = ()> + 'static) {
        let ended = Rc::new(Cell::new(false));
        let flag = ended.clone();
        self.spawn(async move {
            main.await;
            flag.set(true);
        });
        while !ended.get() {
            let ((at, _), mut task) = self.0.tasks.borrow_mut().pop_first().expect("`main` is still a task");
            self.0.elapsed.set(at);
            if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.queue(self.0.alarm.get(), task);
            }
        }
        self.0.tasks.take();
    }

    fn queue(&self, at: Millis, task: Task) {
        self.0.queued.update(|count| count + 1);
        self.0.tasks.borrow_mut().insert((at, self.0.queued.get()), task);
    }
}
