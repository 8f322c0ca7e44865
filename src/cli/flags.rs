//! Flags shared by the commands: those generated from the option definitions, and those that select
//! subjects.

use clap::builder::{PossibleValue, PossibleValuesParser, ValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use itertools::Itertools;

use crate::api::{Options, Subject, Subjects};
use crate::config::{self, OptionDefinition, OptionGroup, OptionSyntax};

fn build_flag(definition: &'static OptionDefinition) -> Arg {
    let choices = definition.choices.iter().map(|(name, help)| {
        match (PossibleValue::new(name.as_str()), *help) {
            (choice, "") => choice,
            (choice, help) => choice.help(help),
        }
    });
    let parser: ValueParser = match definition.choices.is_empty() {
        true => (|value: &str| definition.parse_values(&[value.into()]).map(|_| value.to_owned()))
            .into(),
        false => PossibleValuesParser::new(choices).into(),
    };
    let flag = Arg::new(definition.name.as_str())
        .long(definition.name.as_str())
        .short(definition.short_name)
        .help(definition.help.as_str())
        .help_heading(
            (definition.group != OptionGroup::Run).then(|| <&str>::from(definition.group)),
        )
        .hide(definition.is_hidden)
        .ignore_case(true)
        .value_parser(parser);
    match definition.syntax {
        OptionSyntax::Switch => flag
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        // `-k -1` then fails with the valid range, instead of reporting `-1` as an unknown flag.
        OptionSyntax::Single(value_name) => {
            flag.value_name(value_name).allow_negative_numbers(true)
        }
        OptionSyntax::CommaSeparated(value_name) => {
            flag.value_name(value_name).action(ArgAction::Append).value_delimiter(',')
        }
        OptionSyntax::Repeated(value_name) | OptionSyntax::KeyValue(value_name) => {
            let hint = if value_name == "FILE" { ValueHint::AnyPath } else { ValueHint::Unknown };
            flag.value_name(value_name).action(ArgAction::Append).value_hint(hint)
        }
    }
}

fn is_in_group(flag: &Arg, group: OptionGroup) -> bool {
    flag.get_help_heading() == Some(group.into())
}

/// Hides `flag` from the help if it is in the scoring group. It is still accepted, so that the same
/// flags work with every command.
pub fn hide_scoring_flag(flag: Arg) -> Arg {
    if is_in_group(&flag, OptionGroup::Scoring) { flag.hide(true) } else { flag }
}

/// Like [`hide_scoring_flag`], but also hides the recommender flags that are not in `visible_flags`.
pub fn hide_model_flags_except(visible_flags: &'static [&'static str]) -> impl Fn(Arg) -> Arg {
    move |flag| match is_in_group(&flag, OptionGroup::Method)
        && !visible_flags.contains(&flag.get_id().as_str())
    {
        true => flag.hide(true),
        false => hide_scoring_flag(flag),
    }
}

/// Implements the clap traits for [`Options`], so that clap is not part of the public API.
pub struct OptionFlags(pub Options);

impl Args for OptionFlags {
    fn augment_args(command: Command) -> Command {
        command.args(
            config::Options::get_definitions()
                .iter()
                .sorted_by_key(|definition| definition.group)
                .map(build_flag),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for OptionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(Options::new());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for definition in config::Options::get_definitions() {
            let Some(values) = matches.get_many::<String>(&definition.name) else { continue };
            let parsed_options = definition.parse_values(&values.cloned().collect_vec());
            let parsed_options = parsed_options
                .map_err(|message| clap::Error::raw(ErrorKind::InvalidValue, message))?;
            self.0.0 = parsed_options.merge_over(std::mem::take(&mut self.0.0));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct SubjectArgs {
    /// A customer (may repeat); with the three options below, a what-if scenario for them
    #[arg(long, value_name = "ID")]
    customer: Vec<String>,
    /// A search by a new visitor (may repeat); the similarity then defaults to keywords or hybrid
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Vec<String>,
    /// A product that a new visitor clicked (may repeat)
    #[arg(long, value_name = "ID")]
    clicked: Vec<String>,
    /// A product that a new visitor bought (may repeat)
    #[arg(long, value_name = "ID")]
    bought: Vec<String>,
}

impl SubjectArgs {
    pub fn to_subjects(&self) -> Subjects {
        let apply_additions = |subject| {
            let subject = self.search.iter().fold(subject, Subject::searched);
            let subject = self.clicked.iter().fold(subject, Subject::clicked);
            self.bought.iter().fold(subject, Subject::bought)
        };
        match (&self.customer[..], apply_additions(Subject::visitor())) {
            ([], visitor) if visitor == Subject::visitor() => Subjects::Everybody,
            ([], visitor) => Subjects::Named(vec![visitor]),
            (ids, _) => {
                Subjects::Named(ids.iter().map(Subject::customer).map(apply_additions).collect())
            }
        }
    }
}
