//! The display name of each product.

use std::sync::Arc;

use itertools::Itertools;

use super::source::AttributeSource;
use crate::data::{
    DataSplit, IdMap, ProductIndex, TrainingSet, TypedIndex, find_most_frequent_text,
};
use crate::models::context::FitContext;
use crate::util::text::format_name_with_id;
use crate::util::timings::PipelineStage;
use crate::util::{Result, Task};

/// The id and display name of each product.
#[derive(Debug)]
pub struct ProductNames {
    ids: Arc<IdMap<ProductIndex>>,
    names: Vec<Box<str>>,
}

impl ProductNames {
    pub fn fit(training_set: &TrainingSet) -> Self {
        let ids = training_set.product_ids().clone();
        if training_set.split.scope.grain_column.is_some() {
            return Self {
                names: ids.iter_indexes().map(|class| ids.get_text(class).into()).collect(),
                ids,
            };
        }
        let tables = AttributeSource::load_sources(training_set);
        let find_name = |product| {
            tables.iter().find_map(|table| {
                find_most_frequent_text(table.get_cells(product, table.attributes.name_column?))
            })
        };
        let names = ids.iter_indexes().map(|product| find_name(product).unwrap_or_default().into());
        Self { names: names.collect(), ids }
    }

    pub fn get_or_fit(context: &FitContext, task: &Task) -> Result<Arc<Self>> {
        context.get_or_fit((), PipelineStage::Load, task, Self::memory_size, || {
            Ok(Self::fit(&context.training_set))
        })
    }

    /// Returns a copy in which each unnamed product outside the catalog has its name from the test
    /// events. Such a product is never recommended, but is displayed among the test purchases.
    pub fn with_test_names(&self, data_split: &DataSplit) -> Self {
        let (dataset, mut names) = (data_split.dataset(), self.names.clone());
        if let Some(column) = dataset.listings.name_column {
            let mut is_unnamed = names.iter().map(|name| name.is_empty()).collect_vec();
            data_split.catalog.iter().for_each(|&product| is_unnamed[product] = false);
            for event in dataset.events.values().iter().filter(|event| is_unnamed[event.product]) {
                let name = dataset.listings.get_cell(event.get_listing(), column);
                if name > &*names[event.product] {
                    names[event.product] = name.into();
                }
            }
        }
        Self { names, ids: self.ids.clone() }
    }

    pub fn get_id(&self, product: ProductIndex) -> &str {
        self.ids.get_text(product)
    }

    /// Returns the name of `product`, or an empty string if the data has none.
    pub fn get_name(&self, product: ProductIndex) -> &str {
        &self.names[product.as_usize()]
    }

    /// Returns the name of `product`, or its id if the name is empty.
    pub fn get_label(&self, product: ProductIndex) -> &str {
        Some(self.get_name(product)).filter(|name| !name.is_empty()).unwrap_or(self.get_id(product))
    }

    pub fn format_name_with_id(&self, product: ProductIndex) -> String {
        format_name_with_id(self.get_name(product), self.get_id(product))
    }

    pub fn memory_size(&self) -> usize {
        self.names.iter().map(|name| size_of_val(name) + name.len()).sum()
    }
}
