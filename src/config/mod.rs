//! Typed options from flags, settings files and the library, and the configurations that they
//! resolve to.

mod options;
mod resolve;
mod rules;
mod settings_file;
#[cfg(feature = "files")]
mod snapshot;
mod source;
mod values;

pub use self::options::{MAX_CLUSTERS, OptionDefinition, OptionGroup, OptionSyntax, Options};
pub use self::resolve::{ActiveSettings, SplitMode};
pub use self::rules::{InputRule, ValueMapping, ValueMeaning};
pub use self::settings_file::{
    FORMAT_VERSION, SETTINGS_FILE_NAME, check_version, convert_toml_error,
};
#[cfg(feature = "files")]
pub use self::snapshot::SettingsSnapshot;
pub use self::source::{ColumnRole, DataSource, PipeBufferCache, StepValueKind, TableLocation};
pub use self::values::flatten_to_arguments;
