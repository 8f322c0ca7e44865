//! JSON and text formats of the single-object results: explanations and inspections.

use itertools::{Either, Itertools};
use serde_json::{Value, json};

use super::tables::get_subject_id;
use crate::api::loading::Inspection;
use crate::api::{Bayes, Explanation, Origin, Part, PartSource, Voter};
use crate::io::writers::{Cell, TableColumns, format_aligned_table};
use crate::util::text::{format_count, format_integer, format_name_with_id};

/// The maximum number of sources listed per part; the remainder is summed in one row.
const MAX_SOURCE_ROWS: usize = 3;

fn get_neighbor_similarity(part: &Part) -> Option<f64> {
    if let Voter::Neighbor(neighbor) = &part.voter { Some(neighbor.similarity) } else { None }
}

pub fn build_explanation_json(explanation: &Explanation) -> Value {
    let (neighbors, terms): (Vec<_>, Vec<_>) =
        explanation.parts.iter().partition_map(|part| match get_neighbor_similarity(part) {
            Some(similarity) => Either::Left(json!({
                "neighbor": part.label,
                "similarity": similarity,
                "bought": part.bought,
                "part": part.value,
            })),
            None => Either::Right(build_term_json(part)),
        });
    let mut object = json!({
        "customer": get_subject_id(&explanation.customer),
        "product": explanation.product,
        "name": explanation.name,
        "generator": explanation.generator,
        "score": explanation.score,
        "candidate": explanation.candidate_rank.is_some(),
        "rank": explanation.candidate_rank.or(explanation.rank),
        "reason": explanation.reason,
        "remarks": explanation.remarks,
        "neighbors": neighbors,
        "terms": terms,
    });
    if let Some(bayes) = &explanation.bayes {
        let evidence = bayes.factors.iter().map(|factor| {
            let (feature, value, counts) = (&factor.feature, &factor.value, factor.counts);
            json!({ "feature": feature, "value": value, "yes": counts.yes, "no": counts.no })
        });
        object["negatives"] = bayes.negatives.into();
        object["smoothing"] = bayes.smoothing.into();
        object["classes"] = json!(bayes.classes);
        object["prior"] = bayes.prior.into();
        object["evidence"] = evidence.collect();
        object["joint"] = json!(bayes.joint);
        object["posterior"] = bayes.posterior.into();
    }
    object
}

fn build_term_json(part: &Part) -> Value {
    let build_source_json = |PartSource { origin, label, value }: &PartSource| match origin {
        Origin::Product(id) => json!({ "product": id, "label": label, "part": value }),
        Origin::Neighbor(neighbor) => {
            json!({ "neighbor": label, "similarity": neighbor.similarity, "part": value })
        }
        Origin::Word(word) => json!({ "word": word, "part": value }),
        Origin::Feature(feature) => json!({ "feature": feature, "part": value }),
    };
    let mut term = json!({ "term": part.label, "part": part.value });
    if !part.sources.is_empty() {
        term["sources"] = part.sources.iter().map(build_source_json).collect();
    }
    term
}

/// Returns the row of `part`, followed by the rows of its largest sources.
fn build_part_rows(part: &Part) -> Vec<Vec<Cell<'_>>> {
    let build_row = |label: String, similarity: Option<f64>, value| {
        vec![Cell::from_text(label), similarity.map(Cell::Number).into(), Cell::Number(value)]
    };
    let (top_sources, remaining_sources) =
        part.sources.split_at(MAX_SOURCE_ROWS.min(part.sources.len()));
    let mut rows = vec![build_row(part.label.clone(), get_neighbor_similarity(part), part.value)];
    rows.extend(top_sources.iter().map(|source| {
        let neighbor =
            if let Origin::Neighbor(neighbor) = &source.origin { Some(neighbor) } else { None };
        build_row(
            format!("  {}", source.label),
            neighbor.map(|neighbor| neighbor.similarity),
            source.value,
        )
    }));
    if !remaining_sources.is_empty() {
        let sum = remaining_sources.iter().map(|source| source.value).sum();
        rows.push(build_row(
            format!("  {}", format_count(remaining_sources.len(), "other")),
            None,
            sum,
        ));
    }
    rows
}

pub fn format_explanation(explanation: &Explanation) -> Vec<String> {
    let (product, customer) = (
        format_name_with_id(&explanation.name, &explanation.product),
        get_subject_id(&explanation.customer),
    );
    let rank = explanation.rank.map_or_default(|rank| format!(", rank {rank}"));
    let heading = format!(
        "{product} for {customer}: {} score {:.6}{rank}",
        explanation.generator, explanation.score
    );
    let mut lines = [&[heading, explanation.reason.clone()], &explanation.remarks[..]].concat();
    let rows = explanation
        .parts
        .iter()
        .filter(|part| part.value != 0.0)
        .flat_map(build_part_rows)
        .collect_vec();
    if !rows.is_empty() {
        lines.push(String::new());
        lines.extend(format_aligned_table(
            &TableColumns::new(&["from", "similarity", "part"]),
            &rows,
            usize::MAX,
        ));
    }
    lines.extend(explanation.bayes.iter().flat_map(format_bayes_model));
    lines
}

fn format_bayes_model(bayes: &Bayes) -> Vec<String> {
    let format_fraction = |count: u32, total: u32| Cell::from_text(format!("{count}/{total}"));
    let total_count = bayes.classes.yes + bayes.classes.no;
    let prior = [bayes.prior, 1.0 - bayes.prior, bayes.prior].map(Cell::Number);
    let mut rows = vec![
        [
            [
                Cell::from_text("prior"),
                format_fraction(bayes.classes.yes, total_count),
                format_fraction(bayes.classes.no, total_count),
            ],
            prior,
        ]
        .concat(),
    ];
    rows.extend(bayes.factors.iter().map(|factor| {
        let ((feature, value), yes, no) =
            ((&factor.feature, &factor.value), factor.counts.yes, factor.counts.no);
        let counts = [
            Cell::from_text(format!("{feature} {value}")),
            format_fraction(yes.count, yes.of),
            format_fraction(no.count, no.of),
        ];
        [counts, [yes.likelihood, no.likelihood, factor.posterior].map(Cell::Number)].concat()
    }));
    let columns =
        TableColumns::new(&["evidence", "bought", "not", "P if bought", "P if not", "posterior"]);
    let mut lines = vec![
        String::new(),
        format!("Bayes model (negatives {}, smoothing {})", bayes.negatives, bayes.smoothing),
    ];
    lines.extend(format_aligned_table(&columns, &rows, usize::MAX));
    let format_probability = |value: f64| {
        if value == 0.0 || value >= 1e-4 { format!("{value:.6}") } else { format!("{value:.4e}") }
    };
    let (yes, no) = (format_probability(bayes.joint.yes), format_probability(bayes.joint.no));
    lines.push(format!("posterior = {yes} / ({yes} + {no}) = {:.6}", bayes.posterior));
    lines
}

pub fn format_inspection(inspection: &Inspection) -> Vec<String> {
    let [events, customers, products] = [
        (inspection.events, "event"),
        (inspection.customers, "customer"),
        (inspection.products, "product"),
    ]
    .map(|(count, noun)| format_count(count, noun));
    let step_counts = [
        (inspection.clicks, "click"),
        (inspection.baskets, "basket"),
        (inspection.purchases, "purchase"),
        (inspection.searches, "search"),
    ];
    let mut lines = vec![
        format!("{}: {events} of {customers} and {products}", inspection.title),
        step_counts.map(|(count, noun)| format_count(count, noun)).join(", "),
        match (&inspection.first, &inspection.last) {
            (Some(first), Some(last)) => format!("From {first} to {last}"),
            _ => "The events have no times.".into(),
        },
    ];
    for file in &inspection.files {
        lines.extend([
            String::new(),
            format!("{} ({}): {}", file.name, file.table, format_count(file.rows, "row")),
        ]);
        let rows = file.columns.iter().map(|column| {
            [
                column.name.clone(),
                column.column_type.clone(),
                column.used_as.clone(),
                column.examples.join(", "),
            ]
            .map(Cell::from_text)
            .to_vec()
        });
        let table = format_aligned_table(
            &TableColumns::new(&["column", "type", "used as", "examples"]),
            &rows.collect_vec(),
            usize::MAX,
        );
        lines.extend(table.into_iter().map(|line| format!("  {line}")));
        for skipped in &file.skipped {
            let detail = if skipped.detail.is_empty() {
                String::new()
            } else {
                format!(" ({})", skipped.detail)
            };
            lines.push(format!(
                "  skipped {}: {}{detail}",
                format_integer(skipped.rows),
                skipped.reason
            ));
            lines.extend(
                skipped
                    .examples
                    .iter()
                    .map(|example| format!("    line {}: {}", example.line, example.text)),
            );
        }
    }
    lines
}
