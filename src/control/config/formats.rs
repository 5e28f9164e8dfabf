//! The settings that the file formats need.

use super::Config;
use crate::formats::rdb;
use crate::storage::types::stream::Retention;
use crate::storage::types::{ListLimit, PackedLimits, SetLimits, sorted_set};

impl Config {
    pub fn rdb_limits(&self) -> rdb::Limits {
        let packed = |entries, string_len| PackedLimits { entries, string_len };
        rdb::Limits {
            hash: packed(self.hash_max_listpack_entries, self.hash_max_listpack_value),
            set: SetLimits {
                integers: self.set_max_intset_entries,
                packed: packed(self.set_max_listpack_entries, self.set_max_listpack_value),
            },
            sorted_set: sorted_set::Limits {
                members: self.zset_max_listpack_entries,
                member_len: self.zset_max_listpack_value,
            },
            list: ListLimit(self.list_max_listpack_size),
            retention: self.stream_retention(),
        }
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
