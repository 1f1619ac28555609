//! The `gannet` command.

fn main() -> std::process::ExitCode {
    gannet::run_command_line()
}
