//! Which entries the groups of a stream still need, so that `DELREF` and `ACKED` need not ask each.

use super::{Group, Id, Name, OrderedMap};

/// Asking this many groups costs less than an index, which every delivery pays for.
const FEW_GROUPS: usize = 8;

type Groups = OrderedMap<Name, Group>;

#[derive(Clone, Default)]
pub(super) struct Needs {
    /// Each pending entry with its group, once the stream has had more than a few groups.
    index: Option<Box<OrderedMap<(Id, Name), ()>>>,
    /// The lowest of the groups' last IDs, if that is known.
    read_by_all: Option<Id>,
}

impl Needs {
    /// The last ID that every group has read.
    pub(super) fn read_by_all(&mut self, groups: &Groups) -> Id {
        let lowest = || groups.iter().map(|(_, group)| group.last_id).min().unwrap_or(Id::MAX);
        *self.read_by_all.get_or_insert_with(lowest)
    }

    /// The first group in which an entry is pending.
    pub(super) fn holder<'a>(&'a self, groups: &'a Groups, id: Id) -> Option<&'a Name> {
        match &self.index {
            Some(index) => {
                let ((next, name), ()) = index.first_not(|(other, _)| *other < id)?;
                (*next == id).then_some(name)
            }
            None => groups.iter().find(|(_, it)| it.pending().get(&id).is_some()).map(|it| &it.0),
        }
    }

    #[inline]
    pub(super) fn note_pending(&mut self, id: Id, name: &Name, is_pending: bool) {
        match &mut self.index {
            Some(index) if is_pending => _ = index.insert((id, name.clone()), ()),
            Some(index) => _ = index.remove(&(id, name.clone())),
            None => {}
        }
    }

    /// A group's last ID has changed.
    #[inline]
    pub(super) fn note_move(&mut self, from: Id, to: Id) {
        self.read_by_all.take_if(|lowest| from != to && from.min(to) <= *lowest);
    }

    /// `group` is about to join `others`.
    pub(super) fn add_group(&mut self, name: &Name, group: &Group, others: &Groups) {
        if self.index.is_none() && others.len() >= FEW_GROUPS {
            self.index = Some(Box::default());
            others.iter().for_each(|(name, group)| self.note_group(name, group, true));
        }
        self.note_group(name, group, true);
    }

    pub(super) fn remove_group(&mut self, name: &Name, group: &Group) {
        self.note_group(name, group, false);
    }

    fn note_group(&mut self, name: &Name, group: &Group, is_there: bool) {
        self.read_by_all = None;
        if self.index.is_some() {
            group.pending().iter().for_each(|(id, _)| self.note_pending(*id, name, is_there));
        }
    }

    pub(super) fn memory_usage(&self) -> usize {
        self.index.as_ref().map_or(0, |index| size_of_val(&**index) + index.memory_usage())
    }

    pub(super) fn free_some(&mut self, budget: &mut usize) -> bool {
        self.index.as_mut().is_none_or(|index| index.free_some(budget, |_, _| true))
    }
}
