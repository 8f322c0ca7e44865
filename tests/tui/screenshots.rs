//! Renders TUI frames as the SVG screenshots in assets/screens.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};
use reclens::internals::tui::format_key_table;

use super::support::TuiDriver;

const CELL_WIDTH: f64 = 9.0;
const CELL_HEIGHT: f64 = 18.0;
/// Hex colors, in order: background, dim text, normal text, red, green, yellow, blue, magenta and
/// cyan.
type Palette = [&'static str; 9];
const DARK_PALETTE: Palette = [
    "#14171f", "#7b8394", "#dde2ec", "#f0717d", "#8fcf7a", "#e8c26e", "#6fa8f5", "#cf8ce8",
    "#5ccfd9",
];
const LIGHT_PALETTE: Palette = [
    "#fafafa", "#8a8f98", "#24292f", "#cf222e", "#1a7f37", "#9a6700", "#0969da", "#8250df",
    "#137c85",
];

/// Renders each entry of `$SHOTS` (`data|keys`, separated by `;`) into the directory `$SHOTS_TO` for
/// visual review.
#[test]
#[ignore = "writes SVG files"]
fn render_screenshots_in_every_size_and_palette() {
    let screenshots = std::env::var("SHOTS").unwrap_or("sample:boutique|1".into());
    let output_directory = std::env::var("SHOTS_TO").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    for (number, (data, keys)) in
        (1..).zip(screenshots.split(';').filter_map(|screenshot| screenshot.split_once('|')))
    {
        let mut driver = TuiDriver::open(data, 80, 24);
        driver.send_keys(keys);
        for (width, height) in [(80, 24), (140, 40), (200, 50)] {
            for (name, palette) in [("dark", DARK_PALETTE), ("light", LIGHT_PALETTE)] {
                let svg = render_svg(
                    &driver.resize_terminal(width, height).wait_until_idle().buffer,
                    palette,
                );
                std::fs::write(format!("{output_directory}/{number}-{width}-{name}.svg"), svg)
                    .unwrap();
            }
        }
    }
}

#[test]
#[ignore = "rewrites assets/screens and the table in docs/keys.md"]
fn regenerate_screenshots() {
    let screenshots = [
        ("explore", "sample:boutique", (140, 40), "mblend\n"),
        ("matrix", "sample:textbook", (80, 24), "+#"),
        ("evaluate", "sample:boutique", (140, 40), "pmblend\n2"),
        ("compare", "sample:boutique", (140, 40), "3"),
        ("products", "sample:boutique", (140, 40), "4"),
        ("clusters", "sample:boutique", (140, 40), "c5"),
        ("learn", "sample:textbook", (80, 24), "6\n         "),
        ("data", "sample:boutique", (140, 40), "7"),
    ];
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let (page, output_directory) = (root.join("docs/keys.md"), root.join("assets/screens"));
    let text = std::fs::read_to_string(&page).unwrap();
    std::fs::write(page, text[..text.find("| Group").unwrap()].to_owned() + &format_key_table())
        .unwrap();
    std::fs::create_dir_all(&output_directory).unwrap();
    for (name, data, (width, height), keys) in screenshots {
        let svg = render_svg(
            &TuiDriver::open(data, width, height)
                .send_keys(keys)
                .assert_screen_omits("Out of date")
                .buffer,
            DARK_PALETTE,
        );
        std::fs::write(output_directory.join(format!("{name}.svg")), svg).unwrap();
    }
}

fn render_svg(buffer: &Buffer, palette: Palette) -> String {
    let background = palette[0];
    let (width, height) = (
        f64::from(buffer.area.width + 2) * CELL_WIDTH,
        f64::from(buffer.area.height + 1) * CELL_HEIGHT,
    );
    // Lines, bars and dots are drawn as one path per color, because font glyphs would leave gaps
    // between cells.
    let mut paths = std::collections::BTreeMap::<&str, String>::new();
    let mut text = String::new();
    for (y, row) in (0..).zip(buffer.content.chunks(buffer.area.width.into())) {
        let top = (f64::from(y) + 0.5) * CELL_HEIGHT;
        let cells: Vec<_> = (1..).map(|x| f64::from(x) * CELL_WIDTH).zip(row).collect();
        for run in cells.chunk_by(|a, b| (a.1.fg, a.1.modifier) == (b.1.fg, b.1.modifier)) {
            let (mut color, style) = (get_foreground_color(run[0].1, palette), run[0].1.modifier);
            if style.contains(Modifier::REVERSED) {
                *paths.entry(color).or_default() +=
                    &format_rectangle(run[0].0, top, run.len() as f64 * CELL_WIDTH, CELL_HEIGHT);
                color = background;
            }
            let weight = if style.contains(Modifier::BOLD) { " font-weight=\"bold\"" } else { "" };
            // Each word is positioned separately, because some SVG viewers do not support
            // per-character coordinates.
            let is_ascii_graphic =
                |cell: &Cell| cell.symbol().chars().all(|c| c.is_ascii_graphic());
            for word in run.chunk_by(|a, b| is_ascii_graphic(a.1) && is_ascii_graphic(b.1)) {
                let (x, content) =
                    (word[0].0, word.iter().map(|(_, cell)| cell.symbol()).collect::<String>());
                let Some(symbol) = content.trim().chars().next() else { continue };
                match format_symbol_path(symbol, x, top) {
                    Some(symbol_path) => *paths.entry(color).or_default() += &symbol_path,
                    None => {
                        let (y, content) =
                            (top + 14.0, content.replace('&', "&amp;").replace('<', "&lt;"));
                        writeln!(
                            text,
                            r#"<text x="{x}" y="{y}" fill="{color}"{weight}>{content}</text>"#
                        )
                        .unwrap();
                    }
                }
            }
        }
    }
    let paths: String = paths
        .iter()
        .map(|(color, path)| format!("<path fill=\"{color}\" d=\"{path}\"/>\n"))
        .collect();
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"15\">\n<rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"{background}\"/>\n{paths}{text}</svg>\n"
    )
}

fn get_foreground_color(cell: &Cell, palette: Palette) -> &'static str {
    palette[match cell.fg {
        _ if cell.modifier.contains(Modifier::DIM) => 1,
        Color::DarkGray => 1,
        Color::Red | Color::LightRed => 3,
        Color::Green | Color::LightGreen => 4,
        Color::Yellow | Color::LightYellow => 5,
        Color::Blue | Color::LightBlue => 6,
        Color::Magenta | Color::LightMagenta => 7,
        Color::Cyan | Color::LightCyan => 8,
        _ => 2,
    }]
}

fn format_rectangle(x: f64, y: f64, width: f64, height: f64) -> String {
    format!("M{x} {y}h{width}v{height}h-{width}z")
}

fn format_symbol_path(symbol: char, x: f64, y: f64) -> Option<String> {
    let format_bar = |start: f64, fraction: f64| {
        format_rectangle(x + start * CELL_WIDTH, y + 2.0, fraction * CELL_WIDTH, CELL_HEIGHT - 4.0)
    };
    // Each flag enables one segment of a box-drawing character: left, right, up and down.
    let format_segments = |segment_flags: [u8; 4]| {
        let segments = [
            (0.0, 8.0, 5.0, 1.0),
            (4.0, 8.0, 5.0, 1.0),
            (4.0, 0.0, 1.0, 9.0),
            (4.0, 8.0, 1.0, 10.0),
        ];
        segments
            .iter()
            .zip(segment_flags)
            .filter(|&(_, flag)| flag == 1)
            .map(|(&(dx, dy, w, h), _)| format_rectangle(x + dx, y + dy, w, h))
            .collect()
    };
    Some(match symbol {
        '█'..='▏' => format_bar(0.0, f64::from('▐' as u32 - symbol as u32) / 8.0),
        '▐' => format_bar(0.5, 0.5),

        '┃' => format_rectangle(x + 3.0, y, 3.0, CELL_HEIGHT),
        '─' => format_rectangle(x, y + 8.0, CELL_WIDTH, 1.0),
        '│' => format_rectangle(x + 4.0, y, 1.0, CELL_HEIGHT),
        '╭' => format_segments([0, 1, 0, 1]),
        '╮' => format_segments([1, 0, 0, 1]),
        '╰' | '└' => format_segments([0, 1, 1, 0]),
        '╯' => format_segments([1, 0, 1, 0]),
        '┤' => format_segments([1, 0, 1, 1]),
        '┬' => format_segments([1, 1, 0, 1]),
        '┴' => format_segments([1, 1, 1, 0]),
        '\u{2800}'..='\u{28ff}' => {
            let dots = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]
                .into_iter()
                .enumerate();
            let raised_dots = dots.filter(|(bit, _)| symbol as u32 >> bit & 1 == 1);
            raised_dots
                .map(|(_, (dx, dy))| {
                    format_rectangle(
                        x + 1.0 + f64::from(dx) * 4.5,
                        y + 1.0 + f64::from(dy) * 4.5,
                        2.5,
                        2.5,
                    )
                })
                .collect()
        }
        _ => return None,
    })
}
