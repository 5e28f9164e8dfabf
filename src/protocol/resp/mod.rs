//! The wire protocol: requests in, RESP2 and RESP3 replies out.

mod args;
pub mod client;
mod item;
mod parser;
mod replies;

pub use args::{Args, OwnedArgs, Span};
pub use item::{Item, take_string};
pub use parser::{Frame, LONG_WORD, Limits, Parsed, Parser, Words, end_of_long_word, short_line};
pub use replies::{Aggregate, Fields, Piece, Protocol, Reader, Replies};
