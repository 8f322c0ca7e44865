//! Keyword and hybrid similarity: tokenization, spelling correction, embeddings and recommendation
//! quality.

mod embeddings;
mod fixtures;
mod hybrid;
mod tokenizer;
