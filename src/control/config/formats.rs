//! The settings that the data types and the file formats need.

use super::Config;
use crate::formats::rdb;
use crate::storage::types::stream::Retention;
use crate::storage::types::{ListLimit, PackedLimits, SetLimits, ValueLimits};

impl Config {
    #[inline]
    pub fn value_limits(&self) -> ValueLimits {
        let packed = |entries, string_len| PackedLimits { entries, string_len };
        ValueLimits {
            hash: packed(self.hash_max_listpack_entries, self.hash_max_listpack_value),
            set: SetLimits {
                integers: self.set_max_intset_entries,
                packed: packed(self.set_max_listpack_entries, self.set_max_listpack_value),
            },
            sorted_set: packed(self.zset_max_listpack_entries, self.zset_max_listpack_value),
            list: self.list_limit(),
            retention: self.stream_retention(),
        }
    }

    #[inline]
    pub fn list_limit(&self) -> ListLimit {
        ListLimit { fill: self.list_max_listpack_size, compress_depth: self.list_compress_depth }
    }

    pub fn rdb_options(&self) -> rdb::Options {
        rdb::Options {
            compression: self.rdbcompression,
            checksum: self.rdbchecksum,
            retention: self.stream_retention(),
        }
    }

    fn stream_retention(&self) -> Retention {
        Retention { seconds: self.stream_idmp_duration, tokens: self.stream_idmp_maxsize }
    }
}
