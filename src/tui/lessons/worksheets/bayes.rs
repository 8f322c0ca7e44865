//! Naive Bayes worksheets for one product: classes, likelihoods, posterior, and the effects of
//! smoothing and of the choice of negatives.

use std::sync::Arc;

use itertools::{Itertools, iproduct};
use unicode_width::UnicodeWidthStr;

use crate::data::{ProductIndex, Step, Subject, SubjectEdit};
use crate::models::bayes::{Classes, Likelihood, SMOOTHING};
use crate::models::features::{FeatureValueIndex, ProductFeatures};
use crate::models::generators::get_content_based_generator;
use crate::models::{NegativeClass, RecommenderConfig};
use crate::pipeline::{Bayes, Factor};
use crate::tui::lessons::context::SlideContext;
use crate::tui::lessons::worksheet::{
    CalculationLine, Worksheet, WorksheetColumn, WorksheetRow, WorksheetTable,
    format_rounded_number,
};
use crate::util::text::{format_count, format_decimal, format_integer};
use crate::util::{Error, Result};

const BAYES_THEOREM_TEXT: &str = "Bayes' theorem: P(buy | X) = P(buy) × P(X | buy) / P(X)";
/// If the two classes contain more products than this, only the purchased products are listed.
const MAX_RECORD_COUNT: usize = 60;

/// Builds a table of the products in each class, and computes the prior from the class sizes.
pub fn build_class_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (evidence, subject) =
        (compute_bayes_evidence(context, &context.subject, &context.config)?, &context.subject);
    let catalog = context.sort_products_by_id(context.get_training_set().catalog.iter().copied());
    let (purchased_products, unpurchased_products): (Vec<_>, Vec<_>) =
        catalog.iter().partition(|&&p| subject.has_purchased(p));
    let mut seen_products = context
        .sort_products_by_id(iter_seen_products(subject).filter(|&p| !subject.has_purchased(p)));
    // A product that has only low ratings is not in the catalog.
    seen_products.retain(|&p| {
        evidence.negative_class == NegativeClass::Seen
            || context.get_training_set().is_in_catalog(p)
    });
    let unseen_products = unpurchased_products
        .iter()
        .copied()
        .filter(|product| !seen_products.contains(product))
        .collect_vec();
    let (unseen_class, negatives_sentence) = match evidence.negative_class {
        NegativeClass::Catalog => ("not", "The model takes all of them as not bought.".into()),
        NegativeClass::Seen => (
            "left out",
            format!(
                "Only the {} that were seen count as not bought.",
                format_integer(seen_products.len())
            ),
        ),
    };
    let groups = [
        ("bought", &purchased_products, "buy"),
        ("seen, not bought", &seen_products, "not"),
        ("never seen", &unseen_products, unseen_class),
    ];
    let rows = groups.into_iter().filter(|(_, products, _)| !products.is_empty());
    let rows = rows.map(|(group_label, products, class): (_, &Vec<ProductIndex>, &str)| {
        let examples =
            products.iter().take(8).map(|&product| context.get_product_label(product)).join(", ");
        WorksheetRow::from_cells([
            group_label.into(),
            format_integer(products.len()),
            class.into(),
            examples,
        ])
    });
    let columns = [
        WorksheetColumn::new_text(context.get_subject_id()),
        WorksheetColumn::new_number("products"),
        WorksheetColumn::new_text("class"),
        WorksheetColumn::new_optional_text("such as"),
    ];
    let Classes { yes: positive_count, no: negative_count } = evidence.classes;
    let calculation = vec![
        CalculationLine::from_remark(BAYES_THEOREM_TEXT.into()),
        CalculationLine::from_remark("In words: posterior = prior × likelihood / evidence".into()),
        CalculationLine::new(
            format!("prior P(buy) = {positive_count} / ({positive_count} + {negative_count}) ="),
            format_decimal(evidence.prior),
        ),
    ];
    let conclusion = format!(
        "{} did not buy {}. {negatives_sentence}",
        context.capitalize_subject_name(),
        format_count(seen_products.len() + unseen_products.len(), "product")
    );
    Ok(Worksheet { calculation, ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion) })
}

/// Builds a table of the prior and likelihood fractions, each linked to the product records that it
/// counts.
pub fn build_count_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (evidence, subject) =
        (compute_bayes_evidence(context, &context.subject, &context.config)?, &context.subject);
    let (features, Classes { yes: positive, no: negative }) =
        (&*get_features(context)?, evidence.classes);
    let products = match evidence.negative_class {
        _ if (positive + negative) as usize > MAX_RECORD_COUNT => {
            subject.iter_purchased_products().collect_vec()
        }
        NegativeClass::Seen => iter_seen_products(subject).collect(),
        NegativeClass::Catalog => context.get_training_set().catalog.clone(),
    };
    let mut products = context.sort_products_by_id(products.into_iter());
    products.sort_by_key(|&product| !subject.has_purchased(product));
    let records = products.iter().zip(format_aligned_values(features, &products)).map(
        |(&product, values)| {
            let purchase_label = if subject.has_purchased(product) { "yes" } else { "no" };
            WorksheetRow::from_cells([
                context.get_product_label(product),
                values,
                purchase_label.into(),
            ])
        },
    );
    // If name words are features, the product name is the counted data, so its column must not be
    // optional.
    let columns = match features.features.iter().any(|feature| feature.is_name_words) {
        true => [
            WorksheetColumn::new_text("product"),
            WorksheetColumn::new_optional_text("features"),
            WorksheetColumn::new_number("bought"),
        ],
        false => [
            WorksheetColumn::new_optional_text("product"),
            WorksheetColumn::new_text("features"),
            WorksheetColumn::new_number("bought"),
        ],
    };

    let find_record_indices = |is_counted: &dyn Fn(ProductIndex) -> bool| {
        products.iter().positions(|&product| is_counted(product)).collect()
    };
    let mut table = build_factor_table(&evidence, features, false);
    table.rows[0].record_indices = find_record_indices(&|product| subject.has_purchased(product));
    let class_sizes = format!(
        "{positive} bought and {negative} {}",
        describe_negative_class(evidence.negative_class)
    );
    table.rows[0].calculation = vec![CalculationLine::new("Before any feature:", class_sizes)];
    for (row, &Factor { value_index: value, counts: classes, .. }) in
        table.rows[1..].iter_mut().zip(&evidence.factors)
    {
        let Classes { yes: positive, no: negative } = classes;
        row.record_indices =
            find_record_indices(&|product| features.product_values[product].contains(&value));
        let result = format!(
            "{} of the {} bought, {} of the {} {}",
            positive.count,
            positive.of,
            negative.count,
            negative.of,
            describe_negative_class(evidence.negative_class)
        );
        row.calculation
            .insert(0, CalculationLine::new(format!("{}:", features.format_value(value)), result));
    }
    // Initially select the first word feature, whose likelihood fractions are the hardest to verify
    // manually.
    let word_factor_index =
        evidence.factors.iter().position(|factor| is_word_value(features, factor.value_index));
    let initial_row = evidence.factors.len().min(1) + word_factor_index.unwrap_or(0);
    let records = Some(WorksheetTable::new(columns, records));
    Ok(Worksheet { table, record_table: records, initial_row, ..Worksheet::default() })
}

pub fn build_posterior_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let mut worksheet = build_factor_worksheet(context, &context.subject)?;
    worksheet.calculation.insert(0, CalculationLine::from_remark(BAYES_THEOREM_TEXT.into()));
    Ok(worksheet)
}

/// Iterates over the products that `subject` clicked, added to the basket, purchased, returned or
/// rated low.
fn iter_seen_products(subject: &Subject) -> impl Iterator<Item = ProductIndex> {
    subject
        .interactions
        .iter()
        .map(|interaction| interaction.product)
        .chain(subject.rejected_products.iter().copied())
}

pub fn compute_bayes_evidence(
    context: &SlideContext,
    subject: &Subject,
    config: &RecommenderConfig,
) -> Result<Bayes> {
    let config = RecommenderConfig { generator: get_content_based_generator(), ..config.clone() };
    let (recommender, recommendation) = context.recommend_with_config(&config, subject)?;
    let evidence = recommender
        .explain_score(&recommendation, context.resolve_explained_product()?, context.task)?
        .bayes;
    evidence.ok_or_else(|| Error::new_unsupported("this data has no product features"))
}

fn get_features(context: &SlideContext) -> Result<Arc<ProductFeatures>> {
    ProductFeatures::get_or_fit(
        &context.fitted_split,
        &context.config.bayes.feature_columns,
        context.task,
    )
}

fn is_word_value(features: &ProductFeatures, value: FeatureValueIndex) -> bool {
    features.features[features.values[value].feature].is_name_words
}

/// Formats the feature values of each of `products` as one line, excluding name words. Values are
/// padded into columns if all products have the same number of them.
fn format_aligned_values(features: &ProductFeatures, products: &[ProductIndex]) -> Vec<String> {
    let get_labels = |&product: &ProductIndex| {
        features.product_values[product]
            .iter()
            .filter(|&&value| !is_word_value(features, value))
            .map(|&value| features.values[value].label.as_str())
            .collect_vec()
    };
    let rows = products.iter().map(get_labels).collect_vec();
    let has_equal_lengths = rows.iter().map(Vec::len).all_equal();
    let pad_label = |(column, label): (usize, &&str)| {
        let max_width =
            has_equal_lengths.then(|| rows.iter().map(|row| row[column].width()).max()).flatten();
        format!("{label}{}", " ".repeat(max_width.map_or(0, |max_width| max_width - label.width())))
    };
    rows.iter().map(|row| row.iter().enumerate().map(pad_label).join(" ")).collect()
}

/// Builds a table with a row for the prior and for each factor. If `has_posterior` is false, the
/// running posterior is omitted and the fractions are the result columns.
fn build_factor_table(
    evidence: &Bayes,
    features: &ProductFeatures,
    has_posterior: bool,
) -> WorksheetTable {
    let prior = ("prior".to_owned(), format_priors(evidence), evidence.prior);
    let factors = evidence.factors.iter().map(|factor| {
        let fractions = [factor.counts.yes, factor.counts.no]
            .map(|class| format_smoothed_likelihood(class, evidence.smoothing));
        (factor.label.clone(), fractions, factor.posterior)
    });
    let rows = [prior].into_iter().chain(factors).map(|(label, fractions, posterior)| {
        let posterior_column = has_posterior.then_some(posterior);
        WorksheetRow {
            bar_value: posterior_column,
            ..WorksheetRow::from_cells(
                [label].into_iter().chain(fractions).chain(posterior_column.map(format_decimal)),
            )
        }
    });
    let class_columns = ["buy", "not"].map(|heading| WorksheetColumn {
        is_result: !has_posterior,
        ..WorksheetColumn::new_number(heading)
    });
    let posterior_column =
        has_posterior.then(|| WorksheetColumn::new_number("posterior so far").into_result());
    let columns = [WorksheetColumn::new_text("prior and likelihoods")]
        .into_iter()
        .chain(class_columns)
        .chain(posterior_column);
    let mut table = WorksheetTable::new(columns, rows);
    for (row, factor) in table.rows[1..].iter_mut().zip(&evidence.factors) {
        row.calculation.extend(explain_smoothing(evidence, factor, features));
    }
    table
}

/// Builds the worksheet that multiplies the factors for `subject` into the posterior. Factors with a
/// zero count are marked.
fn build_factor_worksheet(context: &SlideContext, subject: &Subject) -> Result<Worksheet> {
    let evidence = &compute_bayes_evidence(context, subject, &context.config)?;
    let [posterior, prior] = [evidence.posterior, evidence.prior].map(format_decimal);
    let conclusion = format!("The prior was {prior}, and the posterior is {posterior}.");
    let mut table = build_factor_table(evidence, &*get_features(context)?, true);
    for (row, Factor { counts: classes, .. }) in table.rows[1..].iter_mut().zip(&evidence.factors) {
        row.is_marked = classes.yes.count == 0 || classes.no.count == 0;
    }
    let (initial_row, calculation) =
        (evidence.factors.len(), build_posterior_calculation(evidence).into());
    Ok(Worksheet { initial_row, calculation, ..Worksheet::new(table, conclusion) })
}

/// Returns the label of the products in the negative class.
pub fn describe_negative_class(negatives: NegativeClass) -> &'static str {
    match negatives {
        NegativeClass::Catalog => "not bought",
        NegativeClass::Seen => "seen and not bought",
    }
}

const SMOOTHING_VALUES: [f64; 5] = [0.0, 0.1, 0.5, 1.0, 5.0];

/// Builds a table of the product's posterior for each kind of negatives, with and without smoothing.
pub fn build_bayes_settings_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (study_settings, default_settings) =
        ((NegativeClass::Seen, 0.0), (NegativeClass::default(), SMOOTHING.default));
    let (mut rows, mut posteriors) = (Vec::new(), Vec::new());
    for combination @ (negatives, smoothing) in
        iproduct!([study_settings.0, default_settings.0], [study_settings.1, default_settings.1])
    {
        let preset = [(study_settings, "the study"), (default_settings, "default")]
            .into_iter()
            .find(|&(s, _)| s == combination);
        let mut config = override_smoothing(&context.config, smoothing);
        config.bayes.negatives = negatives;
        let evidence = compute_bayes_evidence(context, &context.subject, &config)?;
        posteriors.push(format_decimal(evidence.posterior));
        let [prior, _] = format_priors(&evidence);
        let cells = [
            preset.map_or_default(|(_, name)| name).into(),
            describe_negative_class(negatives).into(),
            format_rounded_number(smoothing),
            prior,
        ];
        rows.push(WorksheetRow {
            is_marked: config == context.config,
            ..build_posterior_row(&evidence, cells)
        });
    }
    let columns = [
        WorksheetColumn::new_text("settings"),
        WorksheetColumn::new_text("class not"),
        WorksheetColumn::new_number("smoothing"),
        WorksheetColumn::new_number("prior"),
        WorksheetColumn::new_number("posterior").into_result(),
    ];
    let conclusion =
        format!("The study's settings give {}, and the defaults {}.", posteriors[0], posteriors[3]);
    Ok(Worksheet {
        initial_row: rows.len() - 1,
        ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion)
    })
}

pub fn build_zero_count_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let (subject, _, assumption) = create_zero_count_subject(context)?;
    let mut worksheet = build_factor_worksheet(context, &subject)?;
    worksheet.calculation.insert(0, assumption);
    Ok(worksheet)
}

pub fn build_smoothing_worksheet(context: &SlideContext) -> Result<Worksheet> {
    let ((subject, factor_index, assumption), current_smoothing) =
        (create_zero_count_subject(context)?, context.config.parameters.get(&SMOOTHING));
    let smoothing_values =
        SMOOTHING_VALUES.into_iter().chain([current_smoothing]).sorted_by(f64::total_cmp);
    let (smoothing_values, mut rows) = (smoothing_values.dedup().collect_vec(), Vec::new());
    for &smoothing in &smoothing_values {
        let evidence = compute_bayes_evidence(
            context,
            &subject,
            &override_smoothing(&context.config, smoothing),
        )?;
        let factor =
            format_smoothed_likelihood(evidence.factors[factor_index].counts.yes, smoothing);
        let is_marked = smoothing == current_smoothing;
        rows.push(WorksheetRow {
            is_marked,
            ..build_posterior_row(&evidence, [format_rounded_number(smoothing), factor])
        });
    }
    let initial_row = smoothing_values.iter().position(|&value| value == SMOOTHING.default);
    let initial_row = initial_row.unwrap_or(0);
    let conclusion = format!(
        "Without smoothing the posterior is {}; with {} it is {}.",
        rows[0].cells[2], rows[initial_row].cells[0], rows[initial_row].cells[2]
    );
    let columns = [
        WorksheetColumn::new_number("smoothing"),
        WorksheetColumn::new_number("the empty count"),
        WorksheetColumn::new_number("posterior").into_result(),
    ];
    Ok(Worksheet {
        initial_row,
        calculation: vec![assumption],
        ..Worksheet::new(WorksheetTable::new(columns, rows), conclusion)
    })
}

fn override_smoothing(config: &RecommenderConfig, smoothing: f64) -> RecommenderConfig {
    RecommenderConfig {
        parameters: config.parameters.with_value(&SMOOTHING, smoothing),
        ..config.clone()
    }
}

/// Removes the subject's purchases that have the product's least-purchased feature value. Returns
/// the edited subject, the index of that value's factor, and a remark that describes the edit.
fn create_zero_count_subject(context: &SlideContext) -> Result<(Subject, usize, CalculationLine)> {
    let factors = compute_bayes_evidence(context, &context.subject, &context.config)?.factors;
    let features = get_features(context)?;
    let factor_index = factors.iter().position_min_by_key(|factor| factor.counts.yes.count);
    let factor_index = factor_index
        .ok_or_else(|| Error::new_unsupported("this product has no features. w chooses another"))?;
    let value = factors[factor_index].value_index;
    let matching_purchases = context
        .subject
        .iter_purchased_products()
        .filter(|&product| features.product_values[product].contains(&value));
    let edits = matching_purchases
        .map(|product| SubjectEdit::Remove(Step::Purchase, product))
        .collect_vec();
    let remark = match edits.len() {
        0 => format!(
            "{} bought nothing with {}.",
            context.capitalize_subject_name(),
            features.format_value(value)
        ),
        count => format!(
            "Suppose that {} had not bought the {} with {}.",
            context.get_subject_id(),
            format_count(count, "product"),
            features.format_value(value)
        ),
    };
    let subject = Subject::from_edits(
        context.get_training_set(),
        context.subject.customer,
        &[context.edits, &edits].concat(),
    );
    Ok((subject, factor_index, CalculationLine::from_remark(remark)))
}

/// Builds a row of `cells` followed by the posterior of `evidence`.
fn build_posterior_row(evidence: &Bayes, cells: impl IntoIterator<Item = String>) -> WorksheetRow {
    WorksheetRow {
        bar_value: Some(evidence.posterior),
        calculation: build_posterior_calculation(evidence).into(),
        ..WorksheetRow::from_cells(cells.into_iter().chain([format_decimal(evidence.posterior)]))
    }
}

/// Formats the priors of the positive and negative classes as fractions, such as "9/14" and "5/14".
pub fn format_priors(evidence: &Bayes) -> [String; 2] {
    let Classes { yes: positive_count, no: negative_count } = evidence.classes;
    [positive_count, negative_count]
        .map(|size| format!("{size}/{}", positive_count + negative_count))
}

/// Formats the likelihood as a fraction: "2/9", or "3/12" if `smoothing` is positive.
pub fn format_likelihood(class: Likelihood, smoothing: f64) -> String {
    match (smoothing > 0.0, class.of) {
        (true, _) => {
            let numerator = f64::from(class.count) + smoothing;
            format!(
                "{}/{}",
                format_rounded_number(numerator),
                format_rounded_number(compute_smoothed_denominator(class, smoothing))
            )
        }
        (false, 0) => "1".into(),
        (false, denominator) => format!("{}/{denominator}", class.count),
    }
}

/// Formats the likelihood before and after smoothing, such as "2/9 → 3/12", or as "2/9" if
/// `smoothing` is 0.
pub fn format_smoothed_likelihood(class: Likelihood, smoothing: f64) -> String {
    match smoothing > 0.0 {
        true => format!("{}/{} → {}", class.count, class.of, format_likelihood(class, smoothing)),
        false => format_likelihood(class, smoothing),
    }
}

/// Returns the denominator of the likelihood after additive smoothing.
fn compute_smoothed_denominator(class: Likelihood, smoothing: f64) -> f64 {
    (f64::from(class.count) + smoothing) / class.likelihood
}

/// Returns a line with the amounts that smoothing adds to the numerator and denominator of `factor`,
/// or `None` if smoothing is 0.
pub fn explain_smoothing(
    evidence: &Bayes,
    factor: &Factor,
    features: &ProductFeatures,
) -> Option<CalculationLine> {
    let class = factor.counts.yes;
    let smoothing_text =
        (evidence.smoothing > 0.0).then(|| format_rounded_number(evidence.smoothing))?;
    let feature = features.values[factor.value_index].feature;
    let multiplier = match features.features[feature].is_name_words {
        true => format!(
            "{} names / {} with the word",
            features.catalog_counts.feature_counts[feature],
            features.catalog_counts.value_counts[factor.value_index].max(1)
        ),
        false => format_count(features.features[feature].distinct_count as usize, "value"),
    };
    let denominator_increment =
        compute_smoothed_denominator(class, evidence.smoothing) - f64::from(class.of);
    let expression = format!(
        "Smoothing adds {smoothing_text} above, and below {smoothing_text} × {multiplier} ="
    );
    Some(CalculationLine::new(expression, format_rounded_number(denominator_increment)))
}

/// Returns the lines that compute each class's joint probability (prior × likelihoods) and normalize
/// them to the posterior.
pub fn build_posterior_calculation(evidence: &Bayes) -> [CalculationLine; 3] {
    let joints = evidence.joint;
    let [positive_joint, negative_joint] = [joints.yes, joints.no].map(|joint| match joint {
        joint if joint == 0.0 || joint == 1.0 => format_rounded_number(joint),
        ..0.000_5 => format!("{joint:.3e}"),
        joint => format!("{joint:.6}"),
    });
    let format_joint_expression =
        |name: &str, prior: &String, select_class: fn(Classes<Likelihood>) -> Likelihood| {
            let factors = evidence
                .factors
                .iter()
                .map(|f| format_likelihood(select_class(f.counts), evidence.smoothing));
            format!(
                "P({name}) × P(X | {name}) = {} =",
                [prior.clone()].into_iter().chain(factors).join(" × ")
            )
        };
    let priors = format_priors(evidence);
    [
        CalculationLine::new(
            format_joint_expression("buy", &priors[0], |classes| classes.yes),
            positive_joint,
        ),
        CalculationLine::new(
            format_joint_expression("not", &priors[1], |classes| classes.no),
            negative_joint,
        ),
        CalculationLine::new(
            "posterior P(buy | X) = first / (first + second) =",
            format_decimal(evidence.posterior),
        ),
    ]
}
