//! The `nchwc-opt` binary.

fn main() -> std::process::ExitCode {
    nchwc_opt::cli::main()
}
