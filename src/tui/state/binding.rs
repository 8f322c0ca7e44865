//! Key bindings, and the side effects that their handlers can request.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use itertools::Itertools;

use super::AppState;
use crate::util::{Result, Task};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyChord {
    Plain(KeyCode),
    Control(char),
}

impl From<KeyEvent> for KeyChord {
    fn from(event: KeyEvent) -> Self {
        match event.code {
            KeyCode::Char(c) if event.modifiers == KeyModifiers::CONTROL => Self::Control(c),
            code => Self::Plain(code),
        }
    }
}

pub struct KeyBinding {
    /// Space-separated key names. The first is the one displayed in the footer and the help overlay.
    pub keys: &'static str,
    /// The help text. Empty if the preceding binding's text covers both bindings.
    pub help: &'static str,
    /// The footer label. Empty for bindings that the footer omits.
    pub hint: &'static str,
    pub action: fn(&mut AppState) -> Option<Effect>,
}

/// Builds a [`KeyBinding`]: `key!("keys", "help", |state| expression)`, with an optional footer hint
/// after the help text.
macro_rules! key {
    ($keys:literal, $help:literal, $($hint:literal,)? |$state:pat_param| $action:expr) => {
        $crate::tui::state::KeyBinding {
            keys: $keys,
            help: $help,
            hint: concat!($($hint)?),
            action: |$state| $crate::tui::state::IntoEffect::into_effect($action),
        }
    };
}
pub(crate) use key;

/// Converts a key handler's return value to `Option<Effect>`, so that a handler without an effect
/// can return `()`.
pub trait IntoEffect {
    fn into_effect(self) -> Option<Effect>;
}

impl IntoEffect for () {
    fn into_effect(self) -> Option<Effect> {
        None
    }
}

impl IntoEffect for Effect {
    fn into_effect(self) -> Option<Effect> {
        Some(self)
    }
}

impl KeyBinding {
    pub fn parse_key_codes(&self) -> impl Iterator<Item = KeyCode> {
        self.keys.split(' ').filter_map(|name| {
            Some(match name {
                "Up" => KeyCode::Up,
                "Down" => KeyCode::Down,
                "Left" => KeyCode::Left,
                "Right" => KeyCode::Right,
                "PgUp" => KeyCode::PageUp,
                "PgDn" => KeyCode::PageDown,
                "Home" => KeyCode::Home,
                "End" => KeyCode::End,
                "Tab" => KeyCode::Tab,
                "BackTab" => KeyCode::BackTab,
                "Enter" => KeyCode::Enter,
                "Backspace" => KeyCode::Backspace,
                "Delete" => KeyCode::Delete,
                "Esc" => KeyCode::Esc,
                "Space" => KeyCode::Char(' '),
                "F1" => KeyCode::F(1),
                character => KeyCode::Char(character.chars().exactly_one().ok()?),
            })
        })
    }

    pub fn matches_key(&self, key: KeyChord) -> bool {
        self.parse_key_codes().any(|code| KeyChord::Plain(code) == key)
    }

    pub fn get_primary_key(&self) -> &'static str {
        self.keys.split(' ').next().unwrap_or_default()
    }
}

/// A side effect that the shell executes after a state update.
pub enum Effect {
    Quit,
    ReleaseTerminal(TerminalReleaseReason),
    Write(WriteJob),
}

/// The reason for restoring the terminal modes and then re-entering raw mode.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TerminalReleaseReason {
    Suspend,
    /// SIGCONT was received after an unhandled stop, during which the parent shell may have changed
    /// the terminal modes.
    #[cfg(unix)]
    Resume,
}

/// A background file write. Unlike a `Job`, it is not cancelled when the view changes.
#[derive(Clone)]
pub struct WriteJob {
    pub path: PathBuf,
    pub allow_overwrite: bool,
    pub write: WriteCallback,
}

/// A callback that writes the file at the given path and returns a status message.
pub type WriteCallback = Arc<dyn Fn(&Path, &Task) -> Result<String> + Send + Sync>;
