//! Rules specific to the files of an e-commerce platform, a data warehouse or a public data set.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{RegexSet, RegexSetBuilder};
use serde::Deserialize;

use super::column::TableColumn;
use crate::config::{ColumnRole, ValueMapping};
use crate::util::choice::parse_choice;

#[derive(Deserialize)]
struct PlatformCatalog {
    parts: Vec<String>,
    exports: BTreeMap<String, ExportFormat>,
    #[serde(rename = "folders")]
    directory_layouts: Vec<BTreeMap<String, String>>,
    headers: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportFormat {
    #[serde(rename = "marks")]
    signature_headers: Vec<String>,
    #[serde(default, rename = "requires")]
    required_headers: Vec<String>,
    #[serde(default)]
    line_prefixes: Vec<String>,
    #[serde(default)]
    status_columns: Vec<String>,
    #[serde(default)]
    statuses: BTreeMap<String, String>,
    qualified: Option<QualifiedStatus>,
    discount: Option<String>,
    parent_line: Option<String>,
    #[serde(default)]
    roles: BTreeMap<String, String>,
    #[serde(default)]
    unused: Vec<String>,
    #[serde(default)]
    #[serde(rename = "first_lines")]
    has_first_line_fields: bool,
    variants: Option<VariantColumns>,
}

impl ExportFormat {
    fn matches(&self, columns: &[TableColumn]) -> bool {
        let has_header = |header: &String| columns.iter().any(|column| column.is_named(header));
        (self.signature_headers.iter().any(has_header)
            || columns.iter().any(|column| self.has_line_prefix(column)))
            && self.required_headers.iter().all(has_header)
    }

    fn has_line_prefix(&self, column: &TableColumn) -> bool {
        self.line_prefixes.iter().any(|prefix| {
            column.header.get(..prefix.len()).is_some_and(|text| text.eq_ignore_ascii_case(prefix))
        })
    }
}

/// A status whose meaning depends on a second column.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QualifiedStatus {
    pub column: String,
    pub value: String,
    #[serde(rename = "when")]
    pub condition_column: String,
    #[serde(rename = "is")]
    pub condition_value: String,
    pub result: String,
}

/// The columns that link a variant to its parent product: its `parent` cell equals one of the parent
/// row's `keys` cells.
#[derive(Deserialize)]
pub struct VariantColumns {
    pub parent: String,
    pub keys: Vec<String>,
}

static PLATFORMS: LazyLock<PlatformCatalog> = LazyLock::new(|| {
    toml::from_str(include_str!("../../assets/platforms.toml"))
        .expect("assets/platforms.toml is valid")
});

/// The export formats whose signature headers occur in a table.
pub struct PlatformRules(Vec<&'static ExportFormat>);

impl PlatformRules {
    pub fn detect(columns: &[TableColumn]) -> Self {
        Self(PLATFORMS.exports.values().filter(|export| export.matches(columns)).collect())
    }

    /// Returns the header that the platform uses for `role`, which may be `none`.
    pub fn get_role_header(&self, role: ColumnRole) -> Option<&'static str> {
        self.0.iter().find_map(|export| export.roles.get(&role.to_string())).map(String::as_str)
    }

    /// Returns whether the platform excludes `column` from role assignment. `Item #` and `Item` are
    /// distinguished, although they normalize to the same key.
    pub fn is_ignored_column(&self, column: &TableColumn) -> bool {
        let mut unused = self.0.iter().flat_map(|export| &export.unused);
        unused.any(|name| {
            column.is_named(name) && name.ends_with('#') == column.header.ends_with('#')
        })
    }

    pub fn has_first_line_fields(&self) -> bool {
        self.0.iter().any(|export| export.has_first_line_fields)
    }

    pub fn is_line_column(&self, column: &TableColumn) -> bool {
        self.0.iter().any(|export| export.has_line_prefix(column))
    }

    pub fn get_qualified_status(&self) -> Option<&'static QualifiedStatus> {
        self.0.iter().find_map(|export| export.qualified.as_ref())
    }

    pub fn get_discount_header(&self) -> Option<&'static str> {
        self.0.iter().find_map(|export| export.discount.as_deref())
    }

    pub fn get_parent_line_header(&self) -> Option<&'static str> {
        self.0.iter().find_map(|export| export.parent_line.as_deref())
    }

    pub fn get_variant_columns(&self) -> Option<&'static VariantColumns> {
        self.0.iter().find_map(|export| export.variants.as_ref())
    }
}

/// Returns the meanings that the table's platform gives to values of the column at `column_index`.
pub fn list_platform_mappings(columns: &[TableColumn], column_index: usize) -> Vec<ValueMapping> {
    let column = &columns[column_index];
    let exports = PLATFORMS.exports.values().filter(|export| {
        export.status_columns.iter().any(|name| column.is_named(name)) && export.matches(columns)
    });
    let build_mapping = |(value, meaning): (&String, &String)| ValueMapping {
        column: column.header.clone(),
        value: value.clone(),
        meaning: parse_choice(meaning).expect("every status in platforms.toml has a valid meaning"),
    };
    exports.flat_map(|export| &export.statuses).map(build_mapping).collect()
}

/// Returns whether the file name matches a data warehouse's pattern for part files.
pub fn has_part_file_name(path: &Path) -> bool {
    static PART_PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSetBuilder::new(&PLATFORMS.parts)
            .unicode(false)
            .build()
            .expect("the patterns are valid")
    });
    path.file_name().is_some_and(|name| PART_PATTERNS.is_match(name.as_encoded_bytes()))
}

/// Returns the known directory layouts, each a map from table name to file name pattern.
pub fn get_directory_layouts() -> &'static [BTreeMap<String, String>] {
    &PLATFORMS.directory_layouts
}

/// Returns the headers of a known headerless data set file.
pub fn find_known_headers(file: &str) -> Option<&'static [String]> {
    let name = Path::new(file).file_name()?.to_str()?;
    PLATFORMS.headers.get(name.trim_suffix(".gz")).map(Vec::as_slice)
}
