//! The sample datasets in sample-data/, embedded in the binary.

use crate::util::text::format_list;
use crate::util::{Cause, Error, Result};

#[derive(Debug)]
pub struct SampleDataset {
    pub name: &'static str,
    pub description: &'static str,
    /// The name and contents of each file in the sample's directory.
    pub files: &'static [(&'static str, &'static [u8])],
}

macro_rules! embed_sample {
    ($name:literal, $description:literal, [$($file:literal),* $(,)?]) => {
        SampleDataset {
            name: $name,
            description: $description,
            files: &[$(($file, include_bytes!(concat!("../../sample-data/", $name, "/", $file)))),*],
        }
    };
}

// A `static`, because a `const` would be duplicated in the binary for each codegen unit that uses
// it.
pub static SAMPLE_DATASETS: &[SampleDataset] = &[
    embed_sample!(
        "boutique",
        "a synthetic fashion shop with searches, clicks, baskets and purchases",
        ["events.csv.gz", "products.csv", "searches.csv", "reclens.toml", "README.md"]
    ),
    embed_sample!(
        "textbook",
        "a synthetic shop small enough to check on paper",
        ["events.csv", "products.csv", "reclens.toml", "README.md"]
    ),
    embed_sample!(
        "grocery",
        "a year of purchases by 308 households, from The Complete Journey by 84.51°",
        ["events.csv.gz", "products.csv.gz", "reclens.toml", "README.md"]
    ),
];

pub fn find_sample(name: &str) -> Result<&'static SampleDataset> {
    SAMPLE_DATASETS.iter().find(|sample| sample.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = SAMPLE_DATASETS.iter().map(|sample| sample.name);
        Error::new_usage(Cause::from_unknown_name("sample", name, None, names.clone()))
            .with_remedy(format!("the samples are {}", format_list(names)))
    })
}
