//! Which entries the groups of a stream still need, so that `DELREF` and `ACKED` need not ask each.

use super::{Group, Id, Name, OrderedMap};

/// Asking this many groups costs less than an index, which every delivery pays for.
const FEW_GROUPS: usize = 8;

type Groups = OrderedMap<Name, Group>;

#[derive(Clone, Default)]
pub(super) struct Needs {
    /// Only once a stream with more than a few groups has been asked for a holder.
    index: Option<Box<Index>>,
    /// The lowest of the groups' last IDs, if that is known.
    read_by_all: Option<Id>,
}

/// Each pending entry with its group. It is built a little at a time, and follows every change meanwhile.
#[derive(Clone)]
struct Index {
    pairs: OrderedMap<(Id, Name), ()>,
    /// From this entry of this group on, some may be missing.
    unbuilt: Option<(Name, Id)>,
}

impl Index {
    /// Takes in up to `budget` entries.
    fn build_some(&mut self, groups: &Groups, mut budget: usize) {
        let Some((first_name, first_id)) = self.unbuilt.take() else { return };
        for (name, group) in groups.iter_from(first_name.clone()) {
            let from = if *name == first_name { first_id } else { Id::MIN };
            for (id, _) in group.pending().iter_from(from) {
                if budget == 0 {
                    self.unbuilt = Some((name.clone(), *id));
                    return;
                }
                self.pairs.insert((*id, name.clone()), ());
                budget -= 1;
            }
        }
    }
}

impl Needs {
    /// The last ID that every group has read.
    pub(super) fn read_by_all(&mut self, groups: &Groups) -> Id {
        let lowest = || groups.iter().map(|(_, group)| group.last_id).min().unwrap_or(Id::MAX);
        *self.read_by_all.get_or_insert_with(lowest)
    }

    /// The first groups in which an entry is pending, up to `most`.
    pub(super) fn holders(&mut self, groups: &Groups, id: Id, most: usize) -> Vec<Name> {
        if self.index.is_none() && groups.len() > FEW_GROUPS {
            let unbuilt = Some((Name::from(&b""[..]), Id::MIN));
            self.index = Some(Box::new(Index { pairs: OrderedMap::default(), unbuilt }));
        }
        if let Some(index) = &mut self.index {
            // That takes about as long as asking every group.
            index.build_some(groups, groups.len().div_ceil(FEW_GROUPS));
            if index.unbuilt.is_none() {
                let first = index.pairs.first_not(|(other, _)| *other < id);
                let first = first.map(|(pair, ())| pair).filter(|(next, _)| *next == id);
                let pairs = first.into_iter().flat_map(|pair| index.pairs.iter_from(pair.clone()));
                let own = pairs.take_while(|((next, _), ())| *next == id).take(most);
                return own.map(|((_, name), ())| name.clone()).collect();
            }
        }
        let own = groups.iter().filter(|(_, it)| it.pending().get(&id).is_some()).take(most);
        own.map(|(name, _)| name.clone()).collect()
    }

    #[inline]
    pub(super) fn note_pending(&mut self, id: Id, name: &Name, is_pending: bool) {
        match &mut self.index {
            Some(index) if is_pending => _ = index.pairs.insert((id, name.clone()), ()),
            Some(index) => _ = index.pairs.remove(&(id, name.clone())),
            None => {}
        }
    }

    /// A group's last ID has changed.
    #[inline]
    pub(super) fn note_move(&mut self, from: Id, to: Id) {
        self.read_by_all.take_if(|lowest| from != to && from.min(to) <= *lowest);
    }

    /// `group` has come or gone.
    pub(super) fn note_group(&mut self, name: &Name, group: &Group, is_there: bool) {
        self.read_by_all = None;
        if self.index.is_some() {
            group.pending().iter().for_each(|(id, _)| self.note_pending(*id, name, is_there));
        }
        self.index.take_if(|index| index.pairs.is_empty());
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.index.as_ref().map_or(0, |index| size_of_val(&**index) + index.pairs.memory_usage())
    }

    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        self.index.as_mut().is_none_or(|index| index.pairs.free_some(budget, |_, _| true))
    }
}
