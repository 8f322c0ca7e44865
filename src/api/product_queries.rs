//! Per-product queries: the most likely buyers, and the products bought in the same order.

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::shop::{Options, Shop};
use crate::config::SplitMode;
use crate::data::{CustomerColumns, ProductIndex, SplitConfig, SplitStrategy};
use crate::evaluation::audience::{
    AudienceBacktest, MailingComparison, get_audience_exclusions, get_audience_model,
};
use crate::evaluation::co_purchases::{CoPurchaseIndex, Related};
use crate::models::RecommenderConfig;
use crate::models::audience::Member;
use crate::util::error::catch_unsupported;
use crate::util::message::message;
use crate::util::text::{format_count, format_integer};
use crate::util::timings::PipelineStage;
use crate::util::{Note, Result, Topic};

/// The parameters of [`Shop::audiences`]. The option `top` sets the size of each audience.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct AudienceRequest {
    /// The ids of the products to find buyers for.
    pub products: Vec<String>,
    /// Customer columns to copy to the output, such as an email address. A column that is not a
    /// recognized customer column must also be passed to `Data::keep_customer_columns` before
    /// loading.
    pub keep: Vec<String>,
}

/// The most likely buyers of each requested product.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Audiences {
    /// One audience per product.
    pub audiences: Vec<Audience>,
    /// The headers of the columns in [`AudienceRequest::keep`].
    pub kept: Vec<String>,
    /// Notes on the meaning of the scores, and the back-test result of the same request.
    pub notes: Vec<Note>,
}

/// The most likely buyers of one product.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Audience {
    /// The product's id.
    pub product: String,
    /// The customers, by descending score.
    pub members: Vec<Member>,
}

impl Shop {
    /// Ranks the customers most likely to buy each of `request.products`, like `reclens audience`.
    pub fn audiences(&self, options: &Options, request: &AudienceRequest) -> Result<Audiences> {
        let (options, task) = (self.resolve_options(options)?, &self.task);
        let (config, (fitted_split, mut notes)) =
            (options.to_recommender_config()?, self.prepare_split(&options, SplitMode::Serving)?);
        let (names, data_split) = (fitted_split.get_product_names(task)?, &fitted_split.data_split);
        let products: Vec<_> =
            request.products.iter().map(|id| data_split.require_product(id)).try_collect()?;
        let products = products.into_iter().unique().collect_vec();
        let customer_columns = data_split.customer_columns().select_columns(&request.keep)?;

        let model = get_audience_model(&fitted_split, config.allow_repeats, task)?;
        notes.push(Topic::Fit.create_note(&*model.note));
        let candidate_filter = get_audience_exclusions(&fitted_split, &config.filter, task)?;
        let candidate_filter = candidate_filter.as_deref();
        notes.extend(
            candidate_filter
                .into_iter()
                .flat_map(|candidate_filter| candidate_filter.notes.iter().cloned()),
        );
        let is_excluded = |&product: &ProductIndex| {
            candidate_filter.is_some_and(|candidate_filter| !candidate_filter.is_allowed(product))
        };
        if !config.filter.conditions.is_empty() || products.iter().any(is_excluded) {
            notes.push(Topic::IdleOption.create_note(message!(
                "Rules about products shape lists; an audience is made for each --product all the same."
            )));
        }
        let mut audiences = Vec::new();
        for &product in &products {
            let members = fitted_split.timings().measure_stage(PipelineStage::Generate, || {
                model.build_audience(product, config.list_length, candidate_filter, &names)
            });
            let (name, member_count_text) =
                (names.format_name_with_id(product), format_count(members.len(), "customer"));
            let no_events_message = (!data_split.is_in_catalog(product)).then(|| {
                message!("{name} has no event in history, so only activity and its row of the product table count.")
            });
            let shortage_message = (members.len() < config.list_length).then(|| match members.len() {
                0 if candidate_filter.is_none() => {
                    message!("Everybody has bought {name}; " Repeats " offers it to them again.")
                }
                _ => message!("Only {member_count_text} can be offered {name}."),
            });
            notes.extend(
                Topic::Subject.create_notes(no_events_message.into_iter().chain(shortage_message)),
            );
            audiences.push(Audience::new(names.get_id(product), members, &customer_columns));
        }
        drop(model);
        let back_test_note = catch_unsupported(self.run_back_test(
            &options.to_split_config(SplitMode::BackTest),
            &config,
            &products,
        ))?;
        notes.extend(back_test_note.unwrap_or_else(|reason| {
            Some(Topic::Scoring.create_note(message!("No back-test: " [reason] ".")))
        }));
        Ok(Audiences { audiences, kept: customer_columns.get_headers(), notes })
    }

    fn run_back_test(
        &self,
        split: &SplitConfig,
        config: &RecommenderConfig,
        products: &[ProductIndex],
    ) -> Result<Option<Note>> {
        if split.strategy == SplitStrategy::None {
            return Ok(None);
        }
        let fitted_split = self.engine.get_fitted_split(split, &self.task)?;
        let model = get_audience_model(&fitted_split, config.allow_repeats, &self.task)?;
        let mut lines = vec![format!("Back-test with the {}:", fitted_split.training_set.boundary)];
        if let &[product] = products {
            lines.push(
                MailingComparison::from_product(
                    &fitted_split.data_split,
                    &model,
                    product,
                    config.list_length,
                )
                .format_sentence(),
            );
        }
        lines.extend(
            AudienceBacktest::run(
                &fitted_split.data_split,
                &model,
                config.list_length,
                &self.task,
            )?
            .format_sentences(),
        );
        Ok(Some(Topic::Scoring.create_note(lines.join("\n  "))))
    }
}

impl Audience {
    /// Creates the audience of `product_id`, and copies `customer_columns` to each of `members`.
    pub(crate) fn new(
        product_id: &str,
        mut members: Vec<Member>,
        customer_columns: &CustomerColumns,
    ) -> Self {
        for member in &mut members {
            let values = customer_columns.iter_values(member.customer_index);
            member.kept = values.map(|value| value.map(String::from)).collect();
        }
        Self { product: product_id.into(), members }
    }
}

/// The result of `reclens related`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RelatedProducts {
    /// The pairs, grouped by product and sorted by rank.
    pub pairs: Vec<Related>,
    /// Notes on how purchases were grouped into orders, and on products without any pair.
    pub notes: Vec<Note>,
}

impl Shop {
    /// Finds the products bought together with each of `products`, or with every product if
    /// `products` is empty. The option `top` is the maximum number of pairs per product.
    pub fn related(&self, options: &Options, products: &[String]) -> Result<RelatedProducts> {
        let (options, task) = (self.resolve_options(options)?, &self.task);
        let (config, (fitted_split, mut notes)) =
            (options.to_recommender_config()?, self.prepare_split(&options, SplitMode::Serving)?);
        let (training_set, names) =
            (&fitted_split.training_set, fitted_split.get_product_names(task)?);
        let products = match products
            .iter()
            .map(|id| training_set.require_product(id))
            .collect::<Result<Vec<_>>>()?
        {
            empty_selection if empty_selection.is_empty() => {
                training_set.best_sellers.iter().copied().sorted().collect_vec()
            }
            requested_products => requested_products.into_iter().unique().collect(),
        };
        let (co_purchase_index, candidate_filter) = (
            CoPurchaseIndex::get_or_build(&fitted_split, task)?,
            fitted_split.get_candidate_filter(&config.filter, task)?,
        );
        let is_allowed = |product| {
            candidate_filter
                .as_ref()
                .is_none_or(|candidate_filter| candidate_filter.is_allowed(product))
        };
        task.begin_stage("Finding related products", products.len() as u64);
        let find_pairs = |&product: &ProductIndex| {
            task.advance_progress(1).map(|()| {
                co_purchase_index.find_co_purchased_products(
                    product,
                    config.list_length,
                    is_allowed,
                    &names,
                )
            })
        };
        let pairs: Vec<_> =
            fitted_split.timings().measure_stage(PipelineStage::Generate, || {
                products.par_iter().map(find_pairs).collect::<Result<_>>()
            })?;

        let order_substitute_note =
            training_set.describe_order_fallback().map(|order_substitute| {
                format!("The data has no orders, so {order_substitute} count as one.")
            });
        notes.extend(Topic::History.create_notes(order_substitute_note));
        notes.extend(
            candidate_filter.iter().flat_map(|candidate_filter| candidate_filter.notes.clone()),
        );
        if let unpaired_count @ 1.. = pairs.iter().filter(|pairs| pairs.is_empty()).count() {
            let (unpaired_count, total_text) =
                (format_integer(unpaired_count), format_count(products.len(), "product"));
            notes.push(Topic::Subject.create_note(format!(
                "No row for {unpaired_count} of {total_text}: nothing shares two orders with them, and more than chance would give."
            )));
        }
        Ok(RelatedProducts { pairs: pairs.into_iter().flatten().collect(), notes })
    }
}
