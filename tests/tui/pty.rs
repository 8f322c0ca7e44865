//! End-to-end tests of the binary in a pseudo-terminal.

#![cfg(unix)]

use std::io::{Read, Write};
use std::num::NonZero;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

/// The timeout for child process output, which stops a hung process from blocking the test run. No
/// assertion depends on its value.
const TIMEOUT: Duration = Duration::from_secs(300);

const PTY_SIZE: PtySize = PtySize { rows: 24, cols: 80, pixel_width: 0, pixel_height: 0 };
const BINARY_PATH: &str = env!("CARGO_BIN_EXE_reclens");

fn build_command(program: &str, arguments: &[&str]) -> CommandBuilder {
    let mut command = CommandBuilder::new(program);
    command.args(arguments);
    command.env("TERM", "xterm-256color");
    command
}

fn build_reclens_command(arguments: &[&str]) -> CommandBuilder {
    build_command(BINARY_PATH, arguments)
}

fn to_nonzero(count: u16) -> NonZero<u16> {
    NonZero::new(count).unwrap()
}

struct PtySession {
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
    writer: Box<dyn Write + Send>,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
}

impl PtySession {
    fn spawn(arguments: &[&str]) -> Self {
        Self::from_command(build_reclens_command(arguments), PTY_SIZE)
    }

    fn from_command(command: CommandBuilder, size: PtySize) -> Self {
        let pty = native_pty_system().openpty(size).unwrap();
        let (child, mut reader) =
            (pty.slave.spawn_command(command).unwrap(), pty.master.try_clone_reader().unwrap());
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(byte_count @ 1..) = reader.read(&mut bytes) {
                let _ = sender.send(bytes[..byte_count].to_vec());
            }
        });
        Self {
            child,
            writer: pty.master.take_writer().unwrap(),
            master: pty.master,
            output,
            parser: vt100::Parser::new(to_nonzero(24), to_nonzero(80), 0),
        }
    }

    fn send_keys(&mut self, keys: &str) -> &mut Self {
        self.writer.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    fn wait_for_text(&mut self, text: &str) -> &mut Self {
        while !self.parser.screen().contents().contains(text) {
            match self.output.recv_timeout(TIMEOUT) {
                Ok(bytes) => self.parser.process(&bytes),
                Err(_) => {
                    panic!("timed out waiting for `{text}`:\n{}", self.parser.screen().contents())
                }
            }
        }
        self
    }

    fn send_signal(&mut self, name: &str) -> &mut Self {
        let kill_command = format!("kill -{name} {}", self.child.process_id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill_command]).status().unwrap().success());
        self
    }

    /// Waits for the process to exit with `exit_code`, and asserts that it restored the terminal
    /// modes.
    #[track_caller]
    fn assert_exit_code(&mut self, exit_code: u32) -> &mut Self {
        while let Ok(bytes) = self.output.recv_timeout(TIMEOUT) {
            self.parser.process(&bytes);
        }
        assert_eq!(self.child.wait().unwrap().exit_code(), exit_code);
        let screen = self.parser.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        assert!(format!("{:?}", self.master.get_termios().unwrap().local_flags).contains("ICANON"));
        self
    }
}

#[test]
fn handles_keys_and_resize_and_restores_terminal() {
    let mut session = PtySession::spawn(&[]);
    session
        .wait_for_text("boutique (synthetic)")
        .wait_for_text("posterior")
        .send_keys("+")
        .wait_for_text("k 15 → 16");
    assert!(session.parser.screen().alternate_screen());
    session.parser.screen_mut().set_size(to_nonzero(40), to_nonzero(140));
    session.master.resize(PtySize { rows: 40, cols: 140, ..PtySize::default() }).unwrap();
    session
        .wait_for_text("<> Top 10")
        .send_keys("2")
        .wait_for_text("Ranking by F1")
        .send_keys("q")
        .assert_exit_code(0);
}

#[test]
fn ctrl_c_and_sigterm_restore_terminal() {
    PtySession::spawn(&["sample:textbook"])
        .wait_for_text("Recommended for CID0001")
        .send_keys("/\x03")
        .assert_exit_code(0);
    PtySession::spawn(&["sample:textbook"])
        .wait_for_text("Recommended for CID0001")
        .send_signal("TERM")
        .assert_exit_code(0);
}

#[test]
fn prints_error_after_restoring_terminal() {
    PtySession::spawn(&["sample:textbook", "--customer", "CID9"])
        .assert_exit_code(1)
        .wait_for_text("there is no customer `CID9`");
}

#[test]
fn zero_sized_terminal_uses_default_size() {
    let size = PtySize { rows: 0, cols: 0, ..PTY_SIZE };
    PtySession::from_command(build_reclens_command(&["sample:textbook"]), size)
        .wait_for_text("Recommended for CID0001")
        .send_keys("q")
        .assert_exit_code(0);
}

#[test]
fn rejects_dumb_terminal_and_data_from_tty() {
    let mut command = build_reclens_command(&[]);
    command.env("TERM", "dumb");
    PtySession::from_command(command, PTY_SIZE).assert_exit_code(2).wait_for_text("TERM is `dumb`");
    PtySession::spawn(&["-"]).assert_exit_code(2).wait_for_text("standard input is a terminal");
}

#[test]
#[cfg(target_os = "linux")]
fn reads_keys_from_tty_when_stdin_is_piped() {
    let script = r#"printf 'customer,product\na,x\nb,x\nb,y\n' | "$0" -"#;
    let mut session =
        PtySession::from_command(build_command("sh", &["-c", script, BINARY_PATH]), PTY_SIZE);
    session
        .wait_for_text("1 Explore")
        .send_keys("7")
        .wait_for_text("Files")
        .send_keys("q")
        .assert_exit_code(0);
}

#[test]
fn ctrl_z_suspends_process_group_and_fg_resumes() {
    // The inner shell simulates a wrapper script. The outer shell enables job control, like an
    // interactive shell.
    let script = r#"set -m; sh -c '"$0" sample:textbook; :' "$0"; echo is stopped; read line; fg"#;
    let mut session =
        PtySession::from_command(build_command("sh", &["-c", script, BINARY_PATH]), PTY_SIZE);
    session.wait_for_text("Recommended for CID0001").send_keys("\x1a").wait_for_text("is stopped");
    assert!(!session.parser.screen().alternate_screen());
    session
        .send_keys("\n")
        .wait_for_text("Recommended for CID0001")
        .send_keys("q")
        .assert_exit_code(0);
}

#[test]
fn redraws_after_sigtstp_and_sigcont() {
    let mut session = PtySession::spawn(&["sample:textbook"]);
    session.wait_for_text("Recommended for CID0001");
    for signal in ["TSTP", "CONT"] {
        session.parser.process(b"\x1b[2J");
        session.send_signal(signal).wait_for_text("1 Explore");
    }
    session.send_keys("q").assert_exit_code(0);
}

#[test]
fn exits_when_terminal_closes_without_sighup() {
    let (pty, mut command) = (
        native_pty_system().openpty(PTY_SIZE).unwrap(),
        build_reclens_command(&["sample:textbook"]),
    );
    command.set_controlling_tty(false);
    let mut child = pty.slave.spawn_command(command).unwrap();
    let (mut reader, mut parser) = (
        pty.master.try_clone_reader().unwrap(),
        vt100::Parser::new(to_nonzero(24), to_nonzero(80), 0),
    );
    while !parser.screen().contents().contains("Recommended for CID0001") {
        let mut bytes = [0; 4096];
        let byte_count = reader.read(&mut bytes).unwrap();
        parser.process(&bytes[..byte_count]);
    }
    drop((reader, pty));
    let (mut killer, (sender, exit_receiver)) = (child.clone_killer(), channel());
    std::thread::spawn(move || sender.send(child.wait()));
    if exit_receiver.recv_timeout(TIMEOUT).is_err() {
        killer.kill().unwrap();
        panic!("process did not exit before the timeout after its terminal closed");
    }
}
