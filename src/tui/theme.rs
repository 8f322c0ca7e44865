//! Semantic styles, based on the terminal's ANSI palette. Color is never the only indicator of
//! meaning.

use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

use crate::models::GeneratorKind;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub const ACCENT: Style = Style::new().fg(Color::Cyan);
pub const KEY_HINT: Style = ACCENT.add_modifier(Modifier::BOLD);
pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const POSITIVE: Style = Style::new().fg(Color::Green);
pub const NEGATIVE: Style = Style::new().fg(Color::Red);
pub const NOTE: Style = Style::new().fg(Color::Magenta);

/// The color and point marker that distinguish a chart series.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SeriesStyle {
    pub color: Color,
    pub marker: &'static str,
}

const SERIES_STYLES: [SeriesStyle; 10] = [
    SeriesStyle { color: Color::Blue, marker: "▲" },
    SeriesStyle { color: Color::Green, marker: "■" },
    SeriesStyle { color: Color::Magenta, marker: "◆" },
    SeriesStyle { color: Color::LightCyan, marker: "◀" },
    SeriesStyle { color: Color::Reset, marker: "×" },
    SeriesStyle { color: Color::Yellow, marker: "+" },
    SeriesStyle { color: Color::Red, marker: "○" },
    SeriesStyle { color: Color::LightBlue, marker: "▼" },
    SeriesStyle { color: Color::LightGreen, marker: "□" },
    SeriesStyle { color: Color::LightRed, marker: "★" },
];

impl SeriesStyle {
    /// The style of the current configuration's series, and of series without a generator.
    pub const ACCENT: Self = Self { color: Color::Cyan, marker: "●" };
    pub const PINNED: Self = Self { color: Color::Magenta, marker: "◇" };

    pub fn from_index(index: usize) -> Self {
        SERIES_STYLES[index % SERIES_STYLES.len()]
    }

    pub fn from_generator(generator: GeneratorKind) -> Self {
        Self::from_index(generator.get_variant_index())
    }

    pub fn to_style(self) -> Style {
        Style::new().fg(self.color)
    }
}

/// The terminal's character set and color support.
#[derive(Debug, Clone, Copy, Default)]
pub struct TerminalCapabilities {
    pub ascii_only: bool,
    pub no_color: bool,
}

impl TerminalCapabilities {
    /// Strips unsupported colors and symbols from the rendered `buffer`, so that panes need not
    /// handle them.
    pub(super) fn apply_to_buffer(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if self.no_color {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
            if let Some(fallback) = cell
                .symbol()
                .chars()
                .next()
                .filter(|_| self.ascii_only)
                .and_then(get_ascii_fallback)
            {
                cell.set_char(fallback);
            }
        }
    }
}

/// Returns the ASCII replacement for a `symbol` that reclens renders, or `None` for any other
/// character, such as a letter in user data.
fn get_ascii_fallback(symbol: char) -> Option<char> {
    Some(match symbol {
        '\u{2800}' | '▏' | '▎' | '▍' => ' ',
        '\u{2801}'..='\u{28ff}' | '…' => '.',
        '─' | '━' | '╌' | '┄' | '·' | '−' | '–' => '-',
        '│' | '┃' | '┊' | '╎' => '|',
        '\u{2500}'..='\u{257f}' => '+',
        '░' | '▒' => '=',
        '\u{2580}'..='\u{259f}' | '■' => '#',
        '▲' | '↑' => '^',
        '▼' | '↓' => 'v',
        '→' | '▶' | '›' => '>',
        '←' | '◀' | '‹' => '<',
        '●' => 'o',
        '○' => '0',
        '◆' | '✓' => '*',
        '★' => '$',
        '□' => '%',
        '◇' => '&',
        '×' => 'x',
        '÷' => '/',
        'α' => 'a',
        'Σ' => 'S',
        '√' => 'V',
        '²' => '2',
        '≈' | '±' => '~',
        '∩' => 'n',
        '∪' => 'u',
        _ => return None,
    })
}
