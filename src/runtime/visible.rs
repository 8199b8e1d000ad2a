//! Makes `CUDA_VISIBLE_DEVICES` hold for NVIDIA's cards on the graphics APIs too. Slurm and Ray give each worker its card
//! through it.

use crate::backend::gpu::{Adapter, Search};
use crate::base::error::Error;

/// Leaves the NVIDIA cards that the variable lists, in its order, where the first of them was. `cuda` searches through CUDA.
pub(crate) fn restrict(search: &mut Search, cuda: impl FnOnce() -> Search) {
    let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") else { return };
    let Some(first) = search.adapters.iter().position(|adapter| adapter.is_nvidia) else { return };
    let (cards, others): (Vec<_>, _) = search.adapters.drain(..).partition(|adapter| adapter.is_nvidia);
    // Only CUDA knows its own numbering, which starts with the fastest card and counts those that draw no graphics.
    let visible = match &cuda().adapters[..] {
        [] => listed(&list.to_string_lossy(), &cards),
        known => among(known, &cards),
    };
    let hidden: Vec<_> = (0..cards.len()).filter(|index| !visible.contains(index)).collect();
    search.absences.splice(
        ..0,
        hidden.iter().map(|&index| {
            Error::device(format!("CUDA_VISIBLE_DEVICES hides {}", cards[index].info))
                .with_help("list the card there, or unset it")
        }),
    );
    search.adapters = others;
    search.adapters.splice(first..first, visible.into_iter().map(|index| cards[index].clone()));
}

/// The indices of the `cards` that are certainly among those that CUDA has.
fn among(known: &[Adapter], cards: &[Adapter]) -> Vec<usize> {
    let namesakes =
        |all: &[Adapter], name: &str| all.iter().filter(|other| other.info.name.contains(name)).count();
    let mut visible = Vec::new();
    for cuda in known {
        let is_it = |index: &usize| match &cards[*index].info {
            card if card.slot.is_some() => card.slot == cuda.info.slot && !cuda.info.name.contains(" MIG "),
            // Equal cards cannot be told apart, so they stay only if CUDA has all of them.
            card => {
                card.name.contains(&cuda.info.name)
                    && namesakes(cards, &cuda.info.name) <= namesakes(known, &cuda.info.name)
            }
        };
        visible.extend((0..cards.len()).filter(is_it).find(|index| !visible.contains(index)));
    }
    visible
}

/// Reads the list as CUDA does, with the cards numbered along the bus. An entry is a number, or the start of a card's
/// UUID. The first that names no card ends the list, and one that repeats makes it void.
fn listed(list: &str, cards: &[Adapter]) -> Vec<usize> {
    let mut numbered: Vec<usize> = (0..cards.len()).collect();
    numbered.sort_by_key(|&index| &cards[index].info.slot);
    let card = |entry: &str| {
        let Some(start) = entry.trim().strip_prefix("GPU-") else {
            return numbered.get(entry.trim().parse::<usize>().ok()?).copied();
        };
        let start = start.replace('-', "").to_lowercase();
        let fits = |index: &usize| {
            cards[*index]
                .uuid
                .is_some_and(|uuid| format!("{:032x}", u128::from_be_bytes(uuid)).starts_with(&start))
        };
        let mut fitting = (0..cards.len()).filter(fits);
        fitting.next().filter(|_| fitting.next().is_none())
    };
    let visible: Vec<usize> = list.split(',').map_while(card).collect();
    let repeats = (1..visible.len()).any(|end| visible[..end].contains(&visible[end]));
    if repeats { Vec::new() } else { visible }
}
