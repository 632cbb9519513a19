package dev.shunt.reshard.internal.plan;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** A part, and the local tensor that it is of. */
record LocalPart(Declaration owner, Part part) {
    int rank() {
        return owner.rank();
    }

    /** A box of a global tensor, and all who have the whole of it. */
    record Atom(Cuboid box, List<LocalPart> localParts) {}

    /** Cuts the boxes of one global tensor so that no two meet. */
    static List<Atom> atomsOf(List<LocalPart> localParts) {
        Map<Cuboid, List<LocalPart>> alike = new LinkedHashMap<>();
        localParts.forEach(localPart -> alike.computeIfAbsent(localPart.part.box(), unused -> new ArrayList<>())
                .add(localPart));
        List<Atom> atoms = new ArrayList<>();
        alike.forEach((box, owners) -> insert(atoms, box, owners));
        return atoms;
    }

    private static void insert(List<Atom> atoms, Cuboid box, List<LocalPart> owners) {
        List<Cuboid> fresh = List.of(box);
        for (int index = atoms.size() - 1; index >= 0; index--) {
            Atom old = atoms.get(index);
            if (old.box.meets(box)) {
                List<LocalPart> both = new ArrayList<>(old.localParts);
                both.addAll(owners);
                atoms.set(index, new Atom(old.box.intersect(box), both));
                old.box.minus(box).forEach(rest -> atoms.add(new Atom(rest, old.localParts)));
                fresh = fresh.stream()
                        .flatMap(part -> part.minus(old.box).stream())
                        .toList();
            }
        }
        fresh.forEach(part -> atoms.add(new Atom(part, owners)));
    }
}
