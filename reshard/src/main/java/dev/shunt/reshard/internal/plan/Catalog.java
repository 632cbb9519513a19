package dev.shunt.reshard.internal.plan;

import dev.shunt.device.DType;
import dev.shunt.quant.internal.FloatTypes;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;

/** Every rank's declarations, matched by the names of their global tensors and checked against one another. */
public final class Catalog {
    private final Map<String, List<LocalPart>> sources = new LinkedHashMap<>();
    private final Map<String, List<LocalPart.Atom>> held = new HashMap<>();
    private final Map<String, List<LocalPart>> plainTargets = new LinkedHashMap<>();
    private final List<Declaration> quantizedTargets = new ArrayList<>();
    private final List<String> errors = new ArrayList<>();

    private Catalog(List<Declaration> declarations) {
        Map<String, LocalPart> firstOfEach = new HashMap<>();
        Set<String> disputed = new HashSet<>();
        for (boolean targets : new boolean[] {false, true}) {
            for (Declaration declaration : declarations) {
                for (Part part : declaration.isTarget() == targets ? declaration.parts() : List.<Part>of()) {
                    LocalPart localPart = new LocalPart(declaration, part);
                    if (agrees(localPart, firstOfEach.computeIfAbsent(part.tensor(), unused -> localPart))) {
                        file(localPart);
                    } else {
                        disputed.add(part.tensor());
                    }
                }
                if (targets
                        && declaration.quantization() != null
                        && !declaration.parts().isEmpty()) {
                    quantizedTargets.add(declaration);
                }
            }
        }
        sources.forEach((tensor, localParts) -> held.put(tensor, LocalPart.atomsOf(localParts)));
        checkCoverage(declarations, disputed);
    }

    /** From every rank's {@link RankDeclarations#toBytes}. It throws with all their errors, and those between them. */
    public static Catalog of(List<byte[]> allDeclared, int rank) {
        return of(allDeclared, rank, false);
    }

    /**
     * The same, perhaps {@code strict}: with errors too for what nobody wants, and for rounding that nobody asked for.
     */
    public static Catalog of(List<byte[]> allDeclared, int rank, boolean strict) {
        Set<String> rounded = new HashSet<>();
        List<Declaration> declarations = new ArrayList<>();
        List<String> errors = new ArrayList<>();
        Map<ByteBuffer, Declaration> known = new HashMap<>();
        for (int sender = 0; sender < allDeclared.size(); sender++) {
            RankDeclarations declared = RankDeclarations.of(sender, allDeclared.get(sender), known);
            declarations.addAll(declared.declarations());
            errors.addAll(declared.errors());
            rounded.addAll(declared.rounded());
        }
        Catalog catalog = new Catalog(declarations);
        if (strict) {
            catalog.checkStrictly(declarations, rounded);
        }
        errors.addAll(catalog.errors);
        PlanErrors.throwIfAny(rank, errors);
        return catalog;
    }

    /** What the sources have of a tensor. */
    List<LocalPart.Atom> held(String tensor) {
        return held.getOrDefault(tensor, List.of());
    }

    /** Each list is of one tensor, in one type. */
    Collection<List<LocalPart>> plainTargets() {
        return plainTargets.values();
    }

    List<Declaration> quantizedTargets() {
        return quantizedTargets;
    }

    private void file(LocalPart localPart) {
        Declaration owner = localPart.owner();
        if (!owner.isTarget()) {
            sources.computeIfAbsent(localPart.part().tensor(), unused -> new ArrayList<>())
                    .add(localPart);
        } else if (owner.quantization() == null) {
            // Those of one list may forward to one another, which tiled scales can only if they are tiled alike.
            String key = owner.view().dtype() + " " + localPart.part().tensor()
                    + (owner.view().tiling() == null ? "" : owner.likeness());
            plainTargets.computeIfAbsent(key, unused -> new ArrayList<>()).add(localPart);
        }
    }

    private boolean agrees(LocalPart localPart, LocalPart first) {
        Part part = localPart.part();
        String problem = "";
        if (!Arrays.equals(part.globalShape(), first.part().globalShape())) {
            problem = "with the global shape " + Arrays.toString(part.globalShape()) + ", but " + first.owner()
                    + " has " + Arrays.toString(first.part().globalShape());
        } else if (!part.blocks().equals(first.part().blocks())) {
            problem = scalesOf(part) + ", but " + first.owner() + " has it " + scalesOf(first.part());
        } else if (!first.owner().isTarget()
                && !canBeMadeFrom(localPart.owner(), first.owner().view().dtype())) {
            problem = "as " + localPart.owner().view().dtype() + ", but " + first.owner() + " has "
                    + first.owner().view().dtype() + ruleFor(localPart.owner());
        }
        if (!problem.isEmpty()) {
            errors.add(localPart.owner() + " has '" + part.tensor() + "' " + problem);
        }
        return problem.isEmpty();
    }

    private static String scalesOf(Part part) {
        return part.blocks().isEmpty() ? "without scales" : "with scales for blocks of " + part.blocks();
    }

    private static boolean canBeMadeFrom(Declaration declaration, DType source) {
        DType own = declaration.view().dtype();
        TargetQuantization quantization = declaration.quantization();
        if (quantization != null) {
            return quantization.scales() == null ? own == source : FloatTypes.isWide(source);
        }
        boolean mayCast =
                declaration.isTarget() && declaration.parts().get(0).blocks().isEmpty();
        return own == source || (mayCast && source == DType.FP32 && FloatTypes.isWide(own));
    }

    private static String ruleFor(Declaration declaration) {
        return declaration.quantization() == null
                ? "; types must match, except that FP32 with no scales may become BF16 or FP16"
                : "; BF16, FP16 and FP32 can be quantized, into E4M3 or back into their own type";
    }

    private void checkCoverage(List<Declaration> declarations, Set<String> disputed) {
        Map<String, Map<Cuboid, Optional<Cuboid>>> gaps = new HashMap<>();
        for (Declaration target : declarations) {
            for (Part part : target.isTarget() ? target.parts() : List.<Part>of()) {
                if (!disputed.contains(part.tensor())) {
                    gaps.computeIfAbsent(part.tensor(), unused -> new HashMap<>())
                            .computeIfAbsent(part.box(), box -> gapIn(box, held(part.tensor())))
                            .ifPresent(gap -> errors.add(
                                    target + " wants " + gap + " of '" + part.tensor() + "', which no source covers"));
                }
            }
        }
    }

    private void checkStrictly(List<Declaration> declarations, Set<String> rounded) {
        Set<String> wanted = new HashSet<>();
        for (Declaration target : declarations) {
            for (Part part : target.isTarget() ? target.parts() : List.<Part>of()) {
                wanted.add(part.tensor());
                List<LocalPart> holders = sources.getOrDefault(part.tensor(), List.of());
                if (target.quantization() == null
                        && !holders.isEmpty()
                        && holders.get(0).owner().view().dtype() == DType.FP32
                        && FloatTypes.isWide(target.view().dtype())
                        && target.view().dtype() != DType.FP32
                        && rounded.add(part.tensor())) {
                    errors.add(target + " would round '" + part.tensor() + "' from FP32 to "
                            + target.view().dtype()
                            + ", which a strict plan must ask for; use addRounded on either side");
                }
            }
        }
        sources.forEach((tensor, holders) -> {
            if (!wanted.contains(tensor)) {
                errors.add(holders.get(0).owner() + " offers '" + tensor
                        + "', which no target wants; check its name, or leave it out");
            }
        });
    }

    private static Optional<Cuboid> gapIn(Cuboid box, List<LocalPart.Atom> atoms) {
        List<Cuboid> met =
                atoms.stream().map(LocalPart.Atom::box).filter(box::meets).toList();
        if (met.stream().mapToLong(atom -> atom.intersect(box).volume()).sum() == box.volume()) {
            return Optional.empty();
        }
        List<Cuboid> rest = List.of(box);
        for (Cuboid atom : met) {
            rest = rest.stream().flatMap(part -> part.minus(atom).stream()).toList();
        }
        return Optional.of(rest.get(0));
    }
}
