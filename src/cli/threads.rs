//! The threads that do the tool's own work.

use std::num::NonZeroUsize;
use std::thread;

use anyhow::Result;

/// Starts rayon's pool. This thread works too, which saves starting one and handing work over.
pub fn start(count: Option<NonZeroUsize>) -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count.map_or(0, NonZeroUsize::get)).use_current_thread();
    let spawn = |worker: rayon::ThreadBuilder| thread::Builder::new().spawn(|| worker.run()).map(move_to_another_core);
    // The global pool would wait for each worker to start. This one is as global, as this thread belongs to it.
    Ok(pool.spawn_handler(spawn).build().map(std::mem::forget)?)
}

/// In a virtual machine, Linux often leaves a new thread behind its parent, with other cores idle, for longer than a
/// whole run takes. The worker may use every core again at once, since a build may keep some busy. Failure is harmless.
#[cfg(target_os = "linux")]
fn move_to_another_core(worker: thread::JoinHandle<()>) {
    use std::os::unix::thread::JoinHandleExt;

    // SAFETY: the set is plain data, the calls are given its true size, and the handle keeps the thread's id valid.
    unsafe {
        let (mut cores, size) = (std::mem::zeroed(), size_of::<libc::cpu_set_t>());
        if let (0, Ok(own)) = (libc::sched_getaffinity(0, size, &mut cores), usize::try_from(libc::sched_getcpu())) {
            let mut others = cores;
            libc::CPU_CLR(own, &mut others);
            for allowed in [others, cores] {
                libc::pthread_setaffinity_np(worker.as_pthread_t() as libc::pthread_t, size, &allowed);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn move_to_another_core(_: thread::JoinHandle<()>) {}
