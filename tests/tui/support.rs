//! A headless TUI driver, and helpers that query the CLI for expected values.

use std::path::Path;

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use reclens::internals::tui::{ExplorerApp, LaunchOptions};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::support::{TestDirectory, run_reclens};

/// Runs the TUI without a terminal: sends input events to `app` and renders it into `buffer`.
pub struct TuiDriver {
    pub app: ExplorerApp,
    pub buffer: Buffer,
}

impl TuiDriver {
    pub fn open(data: &str, width: u16, height: u16) -> Self {
        Self::from_launch_options(
            LaunchOptions { data_paths: vec![data.into()], ..LaunchOptions::default() },
            width,
            height,
        )
    }

    pub fn open_textbook(width: u16, height: u16) -> Self {
        Self::open("sample:textbook", width, height)
    }

    pub fn from_launch_options(launch_options: LaunchOptions, width: u16, height: u16) -> Self {
        let mut driver = Self { app: ExplorerApp::new(launch_options), buffer: Buffer::default() };
        driver.resize_terminal(width, height).wait_until_idle();
        driver
    }

    pub fn resize_terminal(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.draw_frame()
    }

    pub fn draw_frame(&mut self) -> &mut Self {
        self.buffer.reset();
        self.app.render(&mut self.buffer);
        self
    }

    /// Waits for all background jobs to finish, then redraws.
    pub fn wait_until_idle(&mut self) -> &mut Self {
        self.app.wait_until_idle();
        self.draw_frame()
    }

    pub fn press_key(&mut self, key: KeyCode) -> &mut Self {
        self.press_modified_key(KeyModifiers::NONE, key)
    }

    pub fn press_modified_key(&mut self, modifiers: KeyModifiers, key: KeyCode) -> &mut Self {
        self.app.handle_event(Event::Key(KeyEvent::new(key, modifiers)));
        self.wait_until_idle()
    }

    /// Replaces the prompt's default text with `path` and presses Enter.
    pub fn submit_path(&mut self, path: &Path) -> &mut Self {
        self.press_modified_key(KeyModifiers::CONTROL, KeyCode::Char('u'));
        self.app.handle_event(Event::Paste(path.display().to_string()));
        self.send_keys("\n")
    }

    /// Sends each character of `keys` as a key press, waiting until idle after each. The ASCII codes
    /// LF, HT, BS and ESC map to Enter, Tab, Backspace and Esc.
    pub fn send_keys(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            self.send_keys_without_waiting(&key.to_string()).wait_until_idle();
        }
        self
    }

    /// Like `send_keys`, but does not wait for or process job results.
    pub fn send_keys_without_waiting(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let key = match key {
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x08' => KeyCode::Backspace,
                '\x1b' => KeyCode::Esc,
                other => KeyCode::Char(other),
            };
            self.app.handle_event(Event::Key(key.into()));
        }
        self
    }

    pub fn send_mouse_event(&mut self, kind: MouseEventKind, column: u16, row: u16) -> &mut Self {
        self.app.handle_event(Event::Mouse(MouseEvent {
            kind,
            column,
            row,
            modifiers: KeyModifiers::NONE,
        }));
        self.wait_until_idle()
    }

    /// Clicks the first occurrence of `text` on the screen.
    #[track_caller]
    pub fn click_text(&mut self, text: &str) -> &mut Self {
        let screen = self.read_screen();
        let position = (0..)
            .zip(screen.lines())
            .find_map(|(y, line)| Some((line[..line.find(text)?].width(), y)));
        let (x, y) = position.unwrap_or_else(|| panic!("`{text}` is not on the screen:\n{screen}"));
        self.send_mouse_event(MouseEventKind::Down(MouseButton::Left), x as u16, y)
    }

    /// Returns the screen as text, with timings removed so that it is deterministic.
    pub fn read_screen(&self) -> String {
        let mut text = String::new();
        for row in self.buffer.content.chunks(usize::from(self.buffer.area.width).max(1)) {
            let (mut line, mut remaining_width) = (String::new(), 0);
            for cell in row {
                if remaining_width == 0 {
                    line += cell.symbol();
                    remaining_width = cell.symbol().width().max(1);
                }
                remaining_width -= 1;
            }
            text += line.split("list in ").next().unwrap_or_default().trim_end();
            text.push('\n');
        }
        text
    }

    #[track_caller]
    pub fn assert_screen_contains(&mut self, text: &str) -> &mut Self {
        let screen = self.read_screen();
        assert!(screen.contains(text), "`{text}` is not on the screen:\n{screen}");
        self
    }

    #[track_caller]
    pub fn assert_screen_omits(&mut self, text: &str) -> &mut Self {
        let screen = self.read_screen();
        assert!(!screen.contains(text), "`{text}` is on the screen:\n{screen}");
        self
    }

    /// Asserts that one line contains the words of `cells` in order, not necessarily adjacent.
    #[track_caller]
    pub fn assert_row_contains(&mut self, cells: &[&str]) -> &mut Self {
        let screen = self.read_screen();
        let contains_cells = |line: &str| {
            let mut words = line.split([' ', '│', '*', '›', '┃']);
            cells.iter().flat_map(|cell| cell.split(' ')).all(|word| words.any(|w| w == word))
        };
        assert!(screen.lines().any(contains_cells), "no line has {cells:?}:\n{screen}");
        self
    }
}

/// Runs `reclens explain` with `arguments` and parses its JSON output.
#[track_caller]
pub fn query_explanation(arguments: &str) -> Value {
    run_reclens(&format!("explain {arguments}")).parse_json()
}

#[track_caller]
pub fn format_fixed_decimals(number: &Value, decimals: usize) -> String {
    format!("{:.decimals$}", number.as_f64().unwrap())
}

/// Formats `cell` as text, without the quotes of a JSON string.
pub fn format_cell(cell: &Value) -> String {
    cell.as_str().map_or_else(|| cell.to_string(), str::to_owned)
}

/// Writes `events` to `orders.csv` in a new directory, and returns the directory and the path.
pub fn create_event_file(events: &str) -> (TestDirectory, String) {
    let directory = TestDirectory::new().with_file("orders.csv", events);
    let path = directory.resolve_path("orders.csv");
    (directory, path)
}
