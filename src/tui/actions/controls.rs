//! Key handlers that change the recommender configuration, the split, the filter rules and the
//! explained product.

use std::rc::Rc;

use itertools::Itertools;
use strum::VariantArray;

use crate::config::{MAX_CLUSTERS, Options, SplitMode};
use crate::data::ProductIndex;
use crate::evaluation::charts::NEIGHBOR_COUNTS;
use crate::evaluation::metrics::Metric;
use crate::models::bayes::SMOOTHING;
use crate::models::features::ProductNames;
use crate::models::{GeneratorKind, NegativeClass, NeighborPool, ProductFilter, SimilarityKind};
use crate::tui::state::{
    AppState, EXPLANATION_PANE_NAME, Effect, Prompt, PromptEvent, PromptReply, cycle_item,
};
use crate::util::text::format_sentence;

const SMOOTHING_VALUES: [f64; 6] = [0.0, 0.1, 0.5, 1.0, 2.0, 5.0];
pub fn cycle_variant<T: VariantArray + Copy + PartialEq>(choice: &mut T) {
    *choice = cycle_item(T::VARIANTS, *choice, 1);
}

/// Selects the next embedding. If the similarity does not use keywords, switches to keyword
/// similarity instead, so that the key always has an effect.
pub fn cycle_embedding(state: &mut AppState) {
    let search = &mut state.settings.config.search;
    match search.similarity.uses_keywords() {
        true => cycle_variant(&mut search.keywords.embedding),
        false => search.similarity = SimilarityKind::Keywords,
    }
}

pub fn adjust_neighbor_count(state: &mut AppState, delta: isize) {
    let k = &mut state.settings.config.neighbor_count;
    *k = k.saturating_add_signed(delta).max(1);
}

pub fn step_neighbor_count(state: &mut AppState, direction: isize) {
    let k = &mut state.settings.config.neighbor_count;
    *k = find_adjacent_size(&NEIGHBOR_COUNTS, *k, direction);
}

/// Returns the element of the ascending `sizes` just below `size` if `direction` is negative, or
/// else just above it. Returns `size` if there is none.
pub fn find_adjacent_size(sizes: &[usize], size: usize, direction: isize) -> usize {
    let mut sizes = sizes.iter().copied();
    let adjacent_size =
        if direction < 0 { sizes.rfind(|&s| s < size) } else { sizes.find(|&s| s > size) };
    adjacent_size.unwrap_or(size)
}

pub fn adjust_list_length(state: &mut AppState, delta: isize) {
    let list_length = &mut state.settings.config.list_length;
    *list_length = list_length.saturating_add_signed(delta).max(1);
}

pub fn toggle_clustering(state: &mut AppState) {
    let cluster_count = &mut state.settings.config.search.cluster_count;
    *cluster_count = if *cluster_count == 0 { state.settings.cluster_count } else { 0 };
}

pub fn adjust_cluster_count(state: &mut AppState, delta: isize) {
    let settings = &mut state.settings;
    settings.cluster_count =
        settings.cluster_count.saturating_add_signed(delta).clamp(2, MAX_CLUSTERS);
    settings.config.search.cluster_count = settings.cluster_count;
}

pub fn cycle_neighbor_pool(state: &mut AppState) {
    cycle_variant(&mut state.settings.config.search.pool);
    state.show_notice(match state.settings.config.search.pool {
        NeighborPool::Buyers => "Neighbors now come from the customers who bought something.",
        NeighborPool::Everyone => "Neighbors now come from all customers, buyers or not.",
    });
}

pub fn toggle_repeats(state: &mut AppState) {
    state.settings.config.allow_repeats ^= true;
}

pub fn cycle_negatives(state: &mut AppState) {
    cycle_variant(&mut state.settings.config.bayes.negatives);
    state.show_notice(match state.settings.config.bayes.negatives {
        NegativeClass::Catalog => {
            "Bayes now weighs what was bought against the rest of the catalog."
        }
        NegativeClass::Seen => {
            "Bayes now weighs what was bought against what was seen and not bought."
        }
    });
}

pub fn cycle_smoothing(state: &mut AppState) {
    let current = state.settings.config.parameters.get(&SMOOTHING);
    let smoothing =
        SMOOTHING_VALUES.into_iter().find(|&value| value > current).unwrap_or(SMOOTHING_VALUES[0]);
    state.settings.config.parameters =
        state.settings.config.parameters.with_value(&SMOOTHING, smoothing);
    state.show_notice(format!("Bayes now adds {smoothing} to every count."));
}

pub fn toggle_mode(state: &mut AppState) {
    state.settings.mode =
        cycle_item(&[SplitMode::BackTest, SplitMode::Serving], state.settings.mode, 1);
}

pub fn ignore_selected_product(state: &mut AppState) {
    if !state.get_active_screen().explains_products {
        return state
            .show_error("No product is selected on this screen. 1 and 4 have lists of them.");
    }
    match state.get_response().and_then(|response| {
        Some((response.names.clone(), response.explanation.as_ref()?.product_index))
    }) {
        Some((names, product)) => ignore_product(state, &names, product),
        None => state.show_error("Select a product in the list first, or choose any with w."),
    }
}

pub fn ignore_product(state: &mut AppState, names: &ProductNames, product: ProductIndex) {
    let label = names.get_label(product);
    state.settings.split.scope.ignored_ids.push(names.get_id(product).to_owned());
    state.explained_product = None;
    state.show_notice(format!("Ignoring {label}: its events no longer count. X takes it back."));
}

pub fn restore_ignored_product(state: &mut AppState) {
    match state.settings.split.scope.ignored_ids.pop() {
        Some(id) => state.show_notice(format!("Product {id} counts again.")),
        None => state.show_error("No product is ignored."),
    }
}

pub fn cycle_generator(state: &mut AppState) {
    let next_generator =
        cycle_item(&state.settings.list_generators(), state.settings.config.generator, 1);
    set_generator(state, next_generator);
}

pub fn set_generator(state: &mut AppState, generator: GeneratorKind) {
    let config = &mut state.settings.config;
    // The reorder generator recommends only repeat purchases, so repeats must be allowed.
    config.allow_repeats |= generator == GeneratorKind::Reorder;
    config.generator = generator;
}

pub fn prompt_for_metric(state: &mut AppState) {
    let has_amounts = state.data.get_engine().dataset().has_amounts();
    let metrics = Metric::iter_rankable_metrics()
        .filter(|metric| has_amounts || !metric.requires_prices())
        .collect_vec();
    let prompt = Prompt::new("Metric", {
        let metrics = metrics.clone();
        move |state, reply| {
            state.settings.metric = metrics[reply.choice_index?];
            None
        }
    });
    let description = "What the charts, the ranking, the verdicts, Compare and tuning go by.";
    state.prompt = Some(
        prompt
            .with_description(description)
            .with_choices(metrics.iter().map(|metric| metric.title.into())),
    );
}

pub fn prompt_for_filter_rule(state: &mut AppState) {
    let prompt = Prompt::new("A rule for every list", |state, reply| {
        match apply_filter_rule(state.settings.config.filter.clone(), reply.text) {
            Ok(filter) => state.settings.config.filter = filter,
            Err(message) => state.show_error(format_sentence(&message)),
        }
        None
    });
    let description = "Type `only brand=Acme`, `only price>=5`, `at-most brand=2`, `exclude FILE` or `variety`. `none` takes all rules away.";
    state.prompt = Some(prompt.with_description(description));
}

/// Adds `rule` to `filter`. `rule` is a command-line option name followed by its value, or `none` to
/// clear all rules.
fn apply_filter_rule(mut filter: ProductFilter, rule: &str) -> Result<ProductFilter, String> {
    let (name, value) = match rule.trim_start_matches('-').split_once(' ') {
        Some((name @ ("only" | "at-most" | "exclude"), value)) => (name, value.trim()),
        None if rule == "variety" => (rule, "true"),
        None if rule == "none" => return Ok(ProductFilter::default()),
        _ => return Err(format!("invalid rule `{rule}`; enter a rule such as `only brand=Acme`")),
    };
    let config = Options::from_name_and_values(name, &[value.to_owned()])
        .and_then(|options| options.to_recommender_config());
    let ProductFilter { conditions, exclusion_lists, value_caps, diversify } =
        config.map_err(|error| error.to_string())?.filter;
    filter.conditions.extend(conditions);
    filter.exclusion_lists.extend(exclusion_lists);
    filter.value_caps.extend(value_caps);
    filter.diversify |= diversify;
    Ok(filter)
}

/// Creates a prompt that lists the catalog, best sellers first. Returns `None` until the first
/// response is available.
pub fn create_product_prompt(
    state: &AppState,
    title: &str,
    handler: impl Fn(&mut AppState, PromptReply, Option<ProductIndex>) -> Option<Effect> + 'static,
) -> Option<Prompt> {
    let response = state.get_any_response()?;
    let (training_set, names) = (response.get_training_set(), &response.names);
    let unsold_products =
        training_set.catalog.iter().filter(|&&product| training_set.buyer_counts[product] == 0);
    let products: Rc<[ProductIndex]> =
        training_set.best_sellers.iter().chain(unsold_products).copied().collect();
    let labels: Vec<_> =
        products.iter().map(|&product| names.format_name_with_id(product)).collect();
    let prompt = Prompt::with_event_handler(title, move |state, reply| {
        let product = reply.choice_index.map(|choice_index| products[choice_index]);
        handler(state, reply, product)
    });
    Some(prompt.with_choices(labels))
}

pub fn prompt_for_explained_product(state: &mut AppState) {
    state.prompt =
        create_product_prompt(state, "Why, or why not, which product?", |state, reply, product| {
            if reply.event == PromptEvent::Accepted && product.is_some() {
                state.explained_product = product;
                state.cursors.remove(EXPLANATION_PANE_NAME);
                state.show_explanation_screen();
                state.focus_pane(EXPLANATION_PANE_NAME);
            }
            None
        });
}
