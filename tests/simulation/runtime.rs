//! One thread, and a clock that jumps ahead whenever every task is waiting.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::Duration;

thread_local! {
    static IS_SIMULATING: Cell<bool> = const { Cell::new(false) };
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `main`, and fails with the first panic of any task. tokio would let the others go on.
pub fn run<T>(seed: u64, main: impl Future<Output = T>) -> Result<T, String> {
    note_panics();
    // Production code draws from this thread's generator.
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let watched = async {
        tokio::select! {
            biased;
            () = until_a_panic() => None,
            result = main => Some(result),
        }
    };
    IS_SIMULATING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(|| runtime.block_on(watched)));
    let finding = FIRST_PANIC.take();
    drop(runtime);
    IS_SIMULATING.set(false);
    FIRST_PANIC.take();
    finding.map_or_else(|| Ok(result.unwrap().unwrap()), Err)
}

async fn until_a_panic() {
    while FIRST_PANIC.with_borrow(Option::is_none) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn note_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_SIMULATING.get() {
                return print(panic);
            }
            let finding =
                format!("{} ({})", panic.payload_as_str().unwrap_or("a panic"), panic.location().unwrap());
            FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert(finding));
        }));
    });
}
