//! Checks the import graph of `src`: layer order, cycles, independent screens, and which modules can
//! reach the test events.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// The types that contain the test events.
const TEST_EVENT_TYPES: [&str; 2] = ["DataSplit", "Dataset"];
/// The modules of `models` that derive training labels from a validation split, and so may reference
/// `TEST_EVENT_TYPES`.
const LABELING_MODULES: [&str; 5] = [
    "models::context",
    "models::validation",
    "models::audience",
    "models::features::names",
    "models::generators::blend::training",
];

/// The segments of a path. A module's path is relative to the crate root, which has none.
type PathSegments = Vec<String>;
type ImportEdges = BTreeSet<(PathSegments, PathSegments)>;

/// Splits `source` into words and punctuation, without comments, literals and `mod tests`.
fn tokenize_source(source: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let comment = r"//.*|/\*(?s:.*?)\*/";
        let raw_string = r###"b?r(?s:".*?"|#".*?"#|##".*?"##)"###;
        let string_or_char = r#"(?s:"(?:\\.|[^"\\])*")|'(?:\\.[^']*|[^'\\])'"#;
        Regex::new(&format!(r"{comment}|{raw_string}|{string_or_char}|(\w+|::|\.\.|\S)")).unwrap()
    });
    let captures = TOKEN.captures_iter(source);
    let mut tokens =
        captures.filter_map(|token| Some(token.get(1)?.as_str().to_owned())).collect_vec();
    while let Some(start) = tokens.windows(3).position(|window| window == ["mod", "tests", "{"]) {
        let mut depth = 0;
        let body_length = tokens[start + 2..].iter().position(|token| {
            depth += i32::from(token == "{") - i32::from(token == "}");
            depth == 0
        });
        tokens.drain(start..=start + 2 + body_length.expect("`mod tests` should be closed"));
    }
    tokens
}

/// One leaf of a `use` declaration.
struct ImportLeaf {
    /// The name that it binds, or `*` for a glob.
    name: String,
    path: PathSegments,
    is_reexport: bool,
}

#[derive(Default)]
struct SourceFile {
    tokens: Vec<String>,
    imports: Vec<ImportLeaf>,
    /// The paths outside of `use` declarations, including unqualified types, constants and calls.
    inline_paths: BTreeSet<PathSegments>,
}

impl SourceFile {
    fn from_source(source: &str) -> Self {
        let (tokens, mut file) = (tokenize_source(source), Self::default());
        let is_word = |token: &str| token.starts_with(char::is_alphabetic);
        let mut index = 0;
        while index < tokens.len() {
            let (previous, rest) =
                (tokens[..index].last().map_or_default(String::as_str), &tokens[index..]);
            if rest[0] == "use" && rest[1] != "<" {
                let length = rest.iter().position(|token| token == ";").unwrap();
                file.add_imports(&rest[1..=length], matches!(previous, "pub" | ")"));
                index += length;
            } else if is_word(&rest[0]) && !matches!(previous, "::" | ".") {
                let links = rest[1..].iter().tuples();
                let tail =
                    links.take_while(|(separator, word)| *separator == "::" && is_word(word));
                let path: PathSegments =
                    [&rest[0]].into_iter().chain(tail.map(|link| link.1)).cloned().collect();
                // Any other single identifier is a local, a field, or a keyword as in `pub(super)`.
                let is_call = previous != "fn" && rest.get(1).is_some_and(|next| next == "(");
                if path.len() > 1 || is_call || path[0].starts_with(char::is_uppercase) {
                    file.inline_paths.insert(path);
                }
            }
            index += 1;
        }
        Self { tokens, ..file }
    }

    /// Flattens `use_tree`, which ends with its semicolon.
    fn add_imports(&mut self, use_tree: &[String], is_reexport: bool) {
        let (mut path, mut prefix_lengths, mut name) = (PathSegments::new(), Vec::new(), None);
        let mut tokens = use_tree.iter();
        while let Some(token) = tokens.next() {
            match token.as_str() {
                "::" => {}
                "{" => prefix_lengths.push(path.len()),
                "as" => name = tokens.next().cloned(),
                "*" => name = Some(token.clone()),
                "self" if !path.is_empty() => name = path.last().cloned(),
                "," | "}" | ";" => {
                    let import = name.take().map(|name| ImportLeaf {
                        name,
                        path: path.clone(),
                        is_reexport,
                    });
                    self.imports.extend(import);
                    path.truncate(prefix_lengths.last().copied().unwrap_or(0));
                    prefix_lengths.pop_if(|_| token == "}");
                }
                _ => {
                    path.push(token.clone());
                    name = Some(token.clone());
                }
            }
        }
    }
}

/// The source files of a library, by module path.
struct SourceTree(BTreeMap<PathSegments, SourceFile>);

impl SourceTree {
    /// Parses `files`, which are pairs of a path relative to `src` and its contents.
    fn from_files(files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<str>)>) -> Self {
        let files = files.into_iter().map(|(path, source)| {
            let path = path.as_ref().with_extension("");
            let segments = path.iter().map(|segment| segment.to_str().unwrap().to_owned());
            let module = segments.filter(|segment| segment != "mod" && segment != "lib").collect();
            (module, SourceFile::from_source(source.as_ref()))
        });
        let mut sources = Self(files.collect());
        // Drop the modules that lib.rs does not declare, which belong to the binary crate.
        let layers = sources.iter_layers().cloned().collect_vec();
        sources.0.retain(|module, _| module.first().is_none_or(|name| layers.contains(name)));
        sources
    }

    /// Resolves `path` relative to `module`. Returns the referenced module, followed by each module
    /// in its re-export chain. The last one defines the item. Empty for a path outside the crate.
    fn resolve_path(&self, module: &PathSegments, path: &[String]) -> Vec<PathSegments> {
        let mut current = module.clone();
        for (index, segment) in path.iter().enumerate() {
            let child = [&current[..], &path[index..=index]].concat();
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => current = child,
                _ => {
                    let imports = &self.0[&current].imports;
                    let import = imports
                        .iter()
                        .find(|import| import.name == *segment && import.path[0] != *segment);
                    let target = match import {
                        Some(import) => Some([&import.path, &path[index + 1..]].concat()),
                        None if index == 0 => return Vec::new(),
                        None => self
                            .find_glob_import(&current, segment)
                            .map(|glob| [glob, &path[index..]].concat()),
                    };
                    let targets =
                        target.map_or_default(|target| self.resolve_path(&current, &target));
                    return (index > 0).then_some(current).into_iter().chain(targets).collect();
                }
            }
        }
        vec![current]
    }

    /// Returns the path of the glob re-export in `module` whose source contains `name`.
    fn find_glob_import(&self, module: &PathSegments, name: &String) -> Option<&[String]> {
        let globs =
            self.0[module].imports.iter().filter(|import| import.name == "*" && import.is_reexport);
        globs.map(|glob| &glob.path[..]).find(|path| {
            let source = self.resolve_path(module, path).pop();
            source.is_some_and(|source| source != *module && self.0[&source].tokens.contains(name))
        })
    }

    /// Returns the edges from each module to those that `select_targets` takes from the result of
    /// `resolve_path`.
    fn collect_edges(
        &self,
        includes_reexports: bool,
        select_targets: impl Fn(&[PathSegments]) -> Option<&[PathSegments]>,
    ) -> ImportEdges {
        let mut edges = ImportEdges::new();
        for (module, file) in self.0.iter().filter(|(module, _)| !module.is_empty()) {
            let imports =
                file.imports.iter().filter(|import| includes_reexports || !import.is_reexport);
            for path in imports.map(|import| &import.path).chain(&file.inline_paths) {
                let modules = self.resolve_path(module, path);
                let targets = select_targets(&modules).into_iter().flatten();
                let targets = targets.filter(|&target| target != module && !target.is_empty());
                edges.extend(targets.map(|target| (module.clone(), target.clone())));
            }
        }
        edges
    }

    /// Iterates over the top-level modules, in the order in which lib.rs declares them.
    fn iter_layers(&self) -> impl Iterator<Item = &String> {
        let windows = self.0[&PathSegments::new()].tokens.windows(3);
        windows.filter(|tokens| tokens[0] == "mod" && tokens[2] == ";").map(|tokens| &tokens[1])
    }

    fn get_layer_index(&self, name: &str) -> usize {
        self.iter_layers().position(|layer| layer == name).unwrap()
    }

    fn find_layer_violations(&self) -> Vec<String> {
        let edges = self.collect_edges(true, |modules| Some(modules));
        format_edges(
            edges
                .iter()
                .filter(|(from, to)| self.get_layer_index(&from[0]) < self.get_layer_index(&to[0])),
        )
    }

    /// Treats `tui::state` as one file. `AppState` stores panes and prompts whose callbacks take an
    /// `AppState`, so its files are one recursive definition.
    fn find_file_cycles(&self) -> Vec<String> {
        let to_unit = |module: PathSegments| match &module[..] {
            [layer, name, ..] if layer == "tui" && name == "state" => module[..2].to_vec(),
            _ => module,
        };
        let edges = self.collect_edges(false, |modules| modules.rchunks(1).next()).into_iter();
        let edges = edges.map(|(from, to)| (to_unit(from), to_unit(to)));
        find_cycle_edges(&edges.filter(|(from, to)| from != to).collect())
    }

    /// Returns the cycles among the direct submodules of `tui`, each with all of its files.
    fn find_tui_module_cycles(&self) -> Vec<String> {
        let get_submodule =
            |module: PathSegments| Some(module.get(..2).filter(|path| path[0] == "tui")?.to_vec());
        let edges = self.collect_edges(true, |modules| modules.get(..1)).into_iter();
        let edges = edges.filter_map(|(from, to)| get_submodule(from).zip(get_submodule(to)));
        find_cycle_edges(&edges.filter(|(from, to)| from != to).collect())
    }

    /// Returns the imports of a screen from another screen, even through a re-export, and those from
    /// any other file that bypass `tui::screens`.
    fn find_screen_imports(&self) -> Vec<String> {
        let get_screen = |module: &PathSegments| {
            module.get(2).filter(|_| module[..2] == ["tui", "screens"]).cloned()
        };
        let mut edges = self.collect_edges(true, |modules| Some(modules));
        edges.retain(|(from, _)| get_screen(from).is_some());
        edges.extend(self.collect_edges(true, |modules| modules.get(..1)));
        format_edges(edges.iter().filter(|(from, to)| {
            *from != ["tui", "screens"]
                && get_screen(to).is_some()
                && get_screen(from) != get_screen(to)
        }))
    }

    fn find_test_event_readers(&self) -> Vec<String> {
        let is_restricted = |layer: &String| {
            layer != "data" && self.get_layer_index(layer) < self.get_layer_index("pipeline")
        };
        let readers = self.0.iter().filter(|(module, file)| {
            module.first().is_some_and(is_restricted)
                && file.tokens.iter().any(|token| TEST_EVENT_TYPES.contains(&token.as_str()))
        });
        let names = readers.map(|(module, _)| module.join("::"));
        names.filter(|name| !LABELING_MODULES.contains(&name.as_str())).collect()
    }
}

fn format_edges<'a>(edges: impl Iterator<Item = &'a (PathSegments, PathSegments)>) -> Vec<String> {
    edges.map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::"))).collect()
}

/// Returns the edges whose source is reachable from their target.
fn find_cycle_edges(edges: &ImportEdges) -> Vec<String> {
    let successors = edges.iter().map(|(from, to)| (from, to)).into_group_map();
    let collect_reachable = |start| {
        let (mut visited, mut stack) = (BTreeSet::new(), vec![start]);
        while let Some(module) = stack.pop() {
            let targets = successors.get(&module).into_iter().flatten().copied();
            stack.extend(targets.filter(|&target| visited.insert(target)));
        }
        (start, visited)
    };
    let reachable: BTreeMap<_, _> =
        edges.iter().map(|(_, to)| to).unique().map(collect_reachable).collect();
    format_edges(edges.iter().filter(|(from, to)| reachable[to].contains(from)))
}

static CRATE_SOURCES: LazyLock<SourceTree> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut files, mut stack) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = stack.pop() {
        if path.is_dir() {
            stack.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            files.push((
                path.strip_prefix(&root).unwrap().to_owned(),
                fs::read_to_string(&path).unwrap(),
            ));
        }
    }
    SourceTree::from_files(files)
});

#[track_caller]
fn assert_no_violations(violations: &[String]) {
    assert!(violations.is_empty(), "violations:\n{}", violations.join("\n"));
}

#[test]
fn no_layer_imports_later_layer() {
    assert_no_violations(&CRATE_SOURCES.find_layer_violations());
}

#[test]
fn files_have_no_import_cycles() {
    assert_no_violations(&CRATE_SOURCES.find_file_cycles());
}

#[test]
fn tui_modules_have_no_import_cycles() {
    assert_no_violations(&CRATE_SOURCES.find_tui_module_cycles());
}

#[test]
fn no_screen_imports_another() {
    assert_no_violations(&CRATE_SOURCES.find_screen_imports());
}

#[test]
fn only_labeling_models_name_types_with_test_events() {
    assert_no_violations(&CRATE_SOURCES.find_test_event_readers());
}

/// Returns a crate without violations, with the file at `path` set to `source`.
fn build_example_crate(path: &str, source: &str) -> SourceTree {
    SourceTree::from_files([
        ("lib.rs", "mod util; mod data; mod models; mod pipeline; mod tui; pub use pipeline::*;"),
        ("util.rs", ""),
        ("data.rs", "pub struct Dataset;"),
        ("models/mod.rs", "mod ease; pub use self::ease::{Ease, Solver as EaseSolver};"),
        ("models/ease.rs", "use super::context::Context; pub struct Ease; pub struct Solver;"),
        ("models/context.rs", "use crate::data::Dataset; pub struct Context;"),
        ("pipeline.rs", "use crate::{data::Dataset, models::Ease}; pub struct Engine;"),
        ("tui/mod.rs", ""),
        ("tui/shell.rs", "use super::{screens::Learn, widgets::table};"),
        ("tui/widgets/mod.rs", ""),
        ("tui/widgets/table.rs", ""),
        ("tui/screens/mod.rs", "pub use self::learn::Learn;"),
        ("tui/screens/learn.rs", "pub struct Learn;"),
        ("tui/screens/explore.rs", ""),
        (path, source),
    ])
}

#[test]
fn detects_import_of_later_layer() {
    for source in [
        "use crate::pipeline::Engine;",
        "pub use crate::pipeline::Engine;",
        "use crate::{util, pipeline::{self as later}};",
        "use crate::Engine;",
        "fn run() { let quote = '\"'; super::pipeline::run(\"//\"); }",
        "mod tests { fn run() {} } type Alias = crate::pipeline::Engine;",
    ] {
        assert_eq!(
            build_example_crate("data.rs", source).find_layer_violations(),
            ["data -> pipeline"],
            "{source}"
        );
    }
}

#[test]
fn detects_file_cycle_through_reexport() {
    for source in [
        "use super::ease::Ease;",
        "use crate::models::EaseSolver;",
        "fn fit() { super::Ease::fit(); }",
        "use crate::models; fn fit(_: models::Ease) {}",
    ] {
        assert_eq!(
            build_example_crate("models/context.rs", source).find_file_cycles(),
            ["models::context -> models::ease", "models::ease -> models::context"],
            "{source}"
        );
    }
}

#[test]
fn detects_cycle_between_tui_modules() {
    let sources = build_example_crate("tui/widgets/mod.rs", "use crate::tui::shell;");
    assert_no_violations(&sources.find_file_cycles());
    assert_eq!(
        sources.find_tui_module_cycles(),
        ["tui::shell -> tui::widgets", "tui::widgets -> tui::shell"]
    );
}

#[test]
fn detects_import_of_screen() {
    for (path, source, expected) in [
        ("tui/screens/explore.rs", "use super::learn::Learn;", "tui::screens::explore"),
        ("tui/screens/explore.rs", "use super::Learn;", "tui::screens::explore"),
        ("tui/shell.rs", "use super::screens::learn::Learn;", "tui::shell"),
    ] {
        assert_eq!(
            build_example_crate(path, source).find_screen_imports(),
            [format!("{expected} -> tui::screens::learn")]
        );
    }
}

#[test]
fn detects_model_that_names_type_with_test_events() {
    for source in ["use crate::data::Dataset;", "fn fit(_: &crate::data::DataSplit) {}"] {
        assert_eq!(
            build_example_crate("models/ease.rs", source).find_test_event_readers(),
            ["models::ease"]
        );
    }
}

#[test]
fn ignores_comments_literals_and_unit_tests() {
    let source = r##"
        /// [`crate::pipeline::Engine`] splits a Dataset.
        /* crate::pipeline::Engine */
        const TEXTS: [&'static str; 2] = ["\" crate::pipeline::Engine", r#"" Dataset"#];
        mod tests { fn run() { let _ = '}'; } use crate::{data::Dataset, pipeline::Engine}; }
    "##;
    let sources = build_example_crate("models/ease.rs", source);
    assert_no_violations(&sources.find_layer_violations());
    assert_no_violations(&sources.find_file_cycles());
    assert_no_violations(&sources.find_test_event_readers());
}
