//! A single-line text prompt with an incrementally filtered list of choices.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use crossterm::event::{Event, KeyCode, KeyEvent};
use itertools::Itertools;
use ratatui::text::Line;
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::AppState;
use super::binding::Effect;
use super::screen::Pane;
use crate::tui::theme::{BOLD, KEY_HINT, SELECTED};
use crate::tui::widgets::{ColumnSpec, PaneSurface, TableLayout, create_span};
use crate::util::text::{find_fuzzy_matches, sanitize_text};

/// The pane name of the prompt's choice list.
pub const CHOICES_PANE_NAME: &str = "choices";
const MAX_PASTE_CHARS: usize = 1000;

type PromptHandler = Rc<dyn Fn(&mut AppState, PromptReply) -> Option<Effect>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PromptPlacement {
    Popup,
    Footer,
    /// The input line is rendered by a pane.
    Pane,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PromptEvent {
    Typed,
    Tab,
    Accepted,
    Cancelled,
}

pub struct PromptReply<'a> {
    pub event: PromptEvent,
    pub text: &'a str,
    /// The index of the highlighted choice in the unfiltered `Prompt::choices`.
    pub choice_index: Option<usize>,
}

impl PromptReply<'_> {
    /// Parses `text` as a path: strips the quotes that drag-and-drop adds, and expands `~` to the
    /// home directory.
    pub fn parse_path(&self) -> PathBuf {
        let strip_quotes = |quote| self.text.strip_prefix(quote)?.strip_suffix(quote);
        let path = Path::new(strip_quotes('\'').or(strip_quotes('"')).unwrap_or(self.text));
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(relative_path), Some(home)) => home.join(relative_path),
            _ => path.to_owned(),
        }
    }
}

pub struct Prompt {
    pub title: String,
    pub description: String,
    pub key_hints: &'static str,
    pub placement: PromptPlacement,
    pub input: Input,
    pub choices: Rc<[String]>,
    /// The indices of the `choices` that match the input, best match first.
    pub match_indices: Vec<usize>,
    pub cursor: usize,
    /// A pane that renders the choices instead of the default label list.
    pub pane: Option<&'static Pane>,
    /// Computes `match_indices` from the input text and `choices`.
    matcher: fn(&str, &[String]) -> Vec<usize>,
    handler: PromptHandler,
}

impl Prompt {
    /// Creates a popup that calls `handler` for every event. On Enter or Esc, the prompt is closed
    /// before `handler` is called.
    pub fn with_event_handler(
        title: impl Into<String>,
        handler: impl Fn(&mut AppState, PromptReply) -> Option<Effect> + 'static,
    ) -> Self {
        Self {
            title: title.into(),
            description: String::new(),
            key_hints: "Enter accept  Esc cancel",
            placement: PromptPlacement::Popup,
            input: Input::default(),
            choices: Rc::default(),
            match_indices: Vec::new(),
            cursor: 0,
            pane: None,
            matcher: |text, choices| find_fuzzy_matches(text, choices.iter().map(String::as_str)),
            handler: Rc::new(handler),
        }
    }

    /// Creates a popup that calls `on_accept` when Enter is pressed.
    pub fn new(
        title: impl Into<String>,
        on_accept: impl Fn(&mut AppState, PromptReply) -> Option<Effect> + 'static,
    ) -> Self {
        Self::with_event_handler(title, move |state, reply| {
            (reply.event == PromptEvent::Accepted).then(|| on_accept(state, reply))?
        })
    }

    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    pub fn with_text(self, text: impl Into<String>) -> Self {
        Self { input: Input::new(text.into()), ..self }
    }

    pub fn with_placement(self, placement: PromptPlacement, key_hints: &'static str) -> Self {
        Self { placement, key_hints, ..self }
    }

    pub fn with_pane(self, pane: &'static Pane, cursor: usize) -> Self {
        Self {
            pane: Some(pane),
            cursor,
            key_hints: "↑↓ or type to choose  Enter accept  Esc cancel",
            ..self
        }
    }

    pub fn with_matcher(self, matcher: fn(&str, &[String]) -> Vec<usize>) -> Self {
        Self { matcher, ..self }
    }

    /// Matches only the choices that start with the input text.
    pub fn with_prefix_matcher(self) -> Self {
        self.with_matcher(|text, choices| {
            let prefix = text.trim().to_lowercase();
            choices.iter().positions(|choice| choice.starts_with(&prefix)).collect()
        })
    }

    /// Highlights the choice at `cursor`. Must follow `with_choices`, which resets the cursor.
    pub fn with_cursor(self, cursor: usize) -> Self {
        Self { cursor, ..self }
    }

    pub fn with_choices(self, choices: impl IntoIterator<Item = String>) -> Self {
        let mut prompt = Self { choices: choices.into_iter().collect(), ..self };
        prompt.update_matches();
        prompt
    }

    fn update_matches(&mut self) {
        self.match_indices = (self.matcher)(self.input.value(), &self.choices);
        self.cursor = 0;
    }
}

pub fn handle_prompt_key(state: &mut AppState, key: KeyEvent) -> Option<Effect> {
    let prompt = state.prompt.as_mut()?;
    let last_index = prompt.match_indices.len().saturating_sub(1);
    let mut event = PromptEvent::Typed;
    match key.code {
        KeyCode::Enter => event = PromptEvent::Accepted,
        KeyCode::Esc => event = PromptEvent::Cancelled,
        KeyCode::Tab => event = PromptEvent::Tab,
        KeyCode::Up => prompt.cursor = prompt.cursor.saturating_sub(1),
        KeyCode::Down => prompt.cursor = (prompt.cursor + 1).min(last_index),
        KeyCode::PageUp => prompt.cursor = prompt.cursor.saturating_sub(10),
        KeyCode::PageDown => prompt.cursor = (prompt.cursor + 10).min(last_index),
        _ => {
            if prompt.input.handle_event(&Event::Key(key)).is_some_and(|changed| changed.value) {
                prompt.update_matches();
            }
        }
    }
    dispatch_prompt_event(state, event)
}

pub fn handle_prompt_paste(state: &mut AppState, text: &str) {
    let Some(prompt) = &mut state.prompt else { return };
    for c in sanitize_text(text.trim()).chars().take(MAX_PASTE_CHARS) {
        prompt.input.handle(InputRequest::InsertChar(c));
    }
    prompt.update_matches();
    dispatch_prompt_event(state, PromptEvent::Typed);
}

pub fn accept_prompt_choice(state: &mut AppState, row_index: usize) -> Option<Effect> {
    state.prompt.as_mut()?.cursor = row_index;
    dispatch_prompt_event(state, PromptEvent::Accepted)
}

fn dispatch_prompt_event(state: &mut AppState, event: PromptEvent) -> Option<Effect> {
    let prompt = state.prompt.as_ref()?;
    let (handler, text) = (prompt.handler.clone(), prompt.input.value().trim().to_owned());
    let choice_index = prompt.match_indices.get(prompt.cursor).copied();
    if matches!(event, PromptEvent::Accepted | PromptEvent::Cancelled) {
        state.prompt = None;
    }
    handler(state, PromptReply { event, text: &text, choice_index })
}

impl Prompt {
    pub fn render_choices(&self, surface: &mut PaneSurface) {
        let table =
            TableLayout::new([ColumnSpec::new_text("", 1, usize::from(surface.get_width()))]);
        surface.render_table(table, self.match_indices.len(), |row_index| {
            vec![self.choices[self.match_indices[row_index]].as_str().into()]
        });
    }

    /// Renders `label` and the input text with a block cursor, scrolled horizontally to keep the
    /// cursor within `width`.
    pub fn render_input_line(&self, label: &str, width: u16) -> Line<'static> {
        let text = self.input.value();
        let (mut before_cursor, from_cursor) = text.split_at(
            text.char_indices()
                .nth(self.input.cursor())
                .map_or(text.len(), |(byte_offset, _)| byte_offset),
        );
        while let Some(first_grapheme) = before_cursor
            .graphemes(true)
            .next()
            .filter(|_| label.width() + before_cursor.width() + 2 > usize::from(width))
        {
            before_cursor = &before_cursor[first_grapheme.len()..];
        }
        let cursor_grapheme = from_cursor.graphemes(true).next();
        let after_cursor = &from_cursor[cursor_grapheme.map_or(0, str::len)..];
        Line::from(vec![
            create_span(label, KEY_HINT),
            create_span(before_cursor, BOLD),
            create_span(cursor_grapheme.unwrap_or(" "), SELECTED),
            create_span(after_cursor, BOLD),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_path_strips_quotes_and_expands_tilde() {
        let parse_path = |text| {
            PromptReply { event: PromptEvent::Accepted, text, choice_index: None }.parse_path()
        };
        assert_eq!(parse_path("'my orders.csv'"), Path::new("my orders.csv"));
        assert_eq!(parse_path("~/a.csv"), std::env::home_dir().unwrap().join("a.csv"));
        assert_eq!(parse_path("~a's.csv"), Path::new("~a's.csv"));
    }
}
