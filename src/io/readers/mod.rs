//! Opens a file or a data frame as an [`InputTable`]: a schema, and a polars `DataFrame` per
//! chunk of rows.

mod arrow;
pub mod block;
pub mod byte_source;
mod data_frame;
mod delimited;
mod frame;
mod header;
mod json;
mod matrix;
mod parquet;
mod parquet_pages;
mod partitions;
mod sheet_selection;
mod table;
pub mod text_file;
mod workbook;

use std::path::Path;

pub use self::block::{ColumnRequest, RowBlock};
use self::byte_source::{ByteSource, FileFormat};
pub use self::byte_source::{is_catching_panics, verify_gzip_checksum};
use self::data_frame::open_data_frame;
use self::delimited::open_delimited_file;
use self::json::{is_json, open_json_lines};
use self::matrix::unpivot_if_matrix;
use self::parquet::open_parquet_files;
pub use self::table::InputTable;
use self::text_file::TextFile;
use self::workbook::open_workbook;
use super::directory::is_part_file;
use super::load_report::TableKind;
use crate::config::{DataSource, TableLocation};
use crate::util::{Error, Result, Task};

impl InputTable {
    /// Opens one table per location or selected sheet, except that Parquet parts with identical
    /// columns form one table.
    pub fn open_tables(
        locations: &[TableLocation],
        kind: TableKind,
        source: &DataSource,
        task: &Task,
    ) -> Result<Vec<Self>> {
        let (mut tables, mut parquet_parts, mut empty_part_name) = (Vec::new(), Vec::new(), None);
        for location in locations {
            task.check_cancelled()?;
            if let TableLocation::DataFrame { name, frame } = location {
                let (schema, reader) = open_data_frame(name, frame)?;
                let names = (name.to_string(), name.to_string());
                tables.push(Self::new(names, kind, frame.height() as u64, schema, reader)?);
                continue;
            }
            let bytes = ByteSource::open(location, &source.pipe_cache)?;
            let (name, size, export_name) =
                (bytes.name.clone(), bytes.size, bytes.get_export_name());
            let path = bytes.get_path().map(Path::to_owned);
            let (schema, reader) = match bytes.detect_file_format()? {
                FileFormat::Parquet => {
                    parquet_parts.push(bytes);
                    continue;
                }
                FileFormat::Workbook => {
                    // Each sheet is an export of its own, so that an event in two sheets counts once.
                    for (name, schema, reader) in open_workbook(&bytes, kind, source, task)? {
                        let export_name = name.replacen(&bytes.name, &export_name, 1);
                        let table = Self::new((name, export_name), kind, size, schema, reader)?;
                        tables.push(table.with_partitions(path.as_deref()));
                    }
                    continue;
                }
                FileFormat::Text => {
                    let text = TextFile::new(bytes, source.encoding.as_deref())?;
                    let first_chunk = text.read_first_chunk()?;
                    if first_chunk.trim().is_empty() && path.as_deref().is_some_and(is_part_file) {
                        empty_part_name.get_or_insert(name);
                        continue;
                    }
                    if is_json(&first_chunk) {
                        open_json_lines(text, task)?
                    } else {
                        open_delimited_file(text, &first_chunk, kind, source)?
                    }
                }
            };
            let table = Self::new((name, export_name), kind, size, schema, reader)?;
            tables.push(table.with_known_headers(source).with_partitions(path.as_deref()));
        }
        for parquet_parts in open_parquet_files(parquet_parts)? {
            let names = (parquet_parts.get_name(), parquet_parts.get_export_name());
            tables.push(Self::new(
                names,
                kind,
                parquet_parts.get_total_size(),
                parquet_parts.read_schema()?,
                Box::new(parquet_parts),
            )?);
        }
        match empty_part_name {
            Some(name) if tables.is_empty() => Err(Error::from_invalid_file(name, "it is empty")),
            _ if !kind.has_events() => Ok(tables),
            _ => tables.into_iter().map(|table| unpivot_if_matrix(table, source, task)).collect(),
        }
    }
}
