//! The `nchwc-opt` binary.

/// A run is short, and the system's allocator spends a third of it on page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    nchwc_opt::cli::main()
}
