mod allocator;

fn main() -> std::process::ExitCode {
    allocator::configure_allocator();
    reclens::run_command_line()
}
