//! Loads a [`Shop`] from polars data frames.

use polars_core::frame::DataFrame;

use super::loading::Data;
use super::shop::{Options, Shop};
use crate::config::TableLocation;
use crate::util::{Result, Task};

/// The tables of a shop as polars data frames, for [`Shop::from_frames`].
#[derive(Debug, Clone)]
pub struct Frames {
    events: DataFrame,
    products: Option<DataFrame>,
    searches: Option<DataFrame>,
}

impl Frames {
    /// Creates the tables of a shop whose event table is `events`.
    pub fn new(events: DataFrame) -> Self {
        Self { events, products: None, searches: None }
    }

    /// Sets the product table.
    pub fn with_products(self, products: DataFrame) -> Self {
        Self { products: Some(products), ..self }
    }

    /// Sets the search table.
    pub fn with_searches(self, searches: DataFrame) -> Self {
        Self { searches: Some(searches), ..self }
    }
}

impl Data {
    /// Returns the data that [`Shop::from_frames`] would load.
    pub fn from_frames(frames: Frames, options: &Options) -> Result<Self> {
        let mut data = Self::locate(std::iter::empty::<&str>(), options)?;
        let source = &mut data.source;
        for (locations, name, frame) in [
            (&mut source.events, "the events frame", Some(frames.events)),
            (&mut source.products, "the products frame", frames.products),
            (&mut source.searches, "the searches frame", frames.searches),
        ] {
            locations.extend(frame.map(|frame| TableLocation::DataFrame { name, frame }));
        }
        source.title = "data frame".to_owned();
        Ok(data)
    }
}

impl Shop {
    /// Loads `frames` with the same column inference, rules and `options` as [`Self::load_with`].
    /// Files that `options` names, such as `join`, are read too.
    pub fn from_frames(frames: Frames, options: &Options) -> Result<Self> {
        Data::from_frames(frames, options)?.load(&Task::default())
    }
}
