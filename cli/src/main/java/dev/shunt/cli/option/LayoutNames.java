package dev.shunt.cli.option;

import dev.shunt.ep.config.Layout;

/** Converts the name of a layout. */
public final class LayoutNames extends Choice<Layout> {
    public LayoutNames() {
        add(Layout.EXPERT_MAJOR, "em", "expert-major");
        add(Layout.RANK_MAJOR, "rm", "rank-major");
        add(Layout.FLAT, "fl", "flat");
    }
}
