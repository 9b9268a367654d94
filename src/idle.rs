//! Work that only saves time later, done by a core that has nothing else to do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// Has an idle core take `steps` for as long as `work` lasts. Any other work that turns up for it comes first.
pub fn during<T>(mut steps: impl Iterator<Item = ()> + Send, work: impl FnOnce() -> T) -> T {
    let (is_done, busy) = (AtomicBool::new(false), thread::current().id());
    rayon::in_place_scope(|scope| {
        scope.spawn(|_| {
            // The thread that does `work` may pick this up while it waits for another.
            while thread::current().id() != busy && !is_done.load(Ordering::Relaxed) && steps.next().is_some() {
                rayon::yield_now();
            }
        });
        let result = work();
        is_done.store(true, Ordering::Relaxed);
        result
    })
}
