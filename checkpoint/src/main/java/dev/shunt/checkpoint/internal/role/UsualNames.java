package dev.shunt.checkpoint.internal.role;

import java.util.regex.Pattern;

/** What tensors' names usually mean. It is all there is to go by for a single file, or a model with no type. */
final class UsualNames {
    private static final Pattern EMBEDDING = Pattern.compile("embed|(^|\\.)(wte|wpe|shared)\\.weight$");
    private static final Pattern HEAD =
            Pattern.compile("(^|\\.)(lm_head|shared_head|score|classifier)\\.|^(model\\.)?(output|head)\\.weight$");
    private static final Pattern ROUTER =
            Pattern.compile("(^|\\.)router[._]|(^|\\.)(gate|gate\\.wg|shared_expert_gate)\\.weight$");
    private static final Pattern BY_ROWS = Pattern.compile(
            "(^|\\.)((q|k|v|gate|up|q_a|q_b|kv_b)_proj|kv_a_proj_with_mqa|embed_tokens|lm_head)\\.weight$");
    private static final Pattern BY_COLUMNS = Pattern.compile("(^|\\.)(o|down)_proj\\.weight$");

    private UsualNames() {}

    static Role.Kind kindOf(String name) {
        if (EMBEDDING.matcher(name).find()) {
            return Role.Kind.EMBEDDING;
        }
        if (HEAD.matcher(name).find()) {
            return Role.Kind.HEAD;
        }
        return ROUTER.matcher(name).find() ? Role.Kind.ROUTER : Role.Kind.UNTYPED;
    }

    static Split splitOf(String name) {
        if (BY_ROWS.matcher(name).find()) {
            return Split.along(Split.Axis.ROWS);
        }
        return BY_COLUMNS.matcher(name).find() ? Split.along(Split.Axis.COLUMNS) : Split.NONE;
    }
}
