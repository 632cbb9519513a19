package dev.shunt.reshard.internal.plan;

import dev.shunt.device.DType;
import dev.shunt.quant.internal.BlockFormat;
import java.io.BufferedOutputStream;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.InflaterInputStream;

/**
 * All that one rank brings to a plan, as it travels to the others.
 *
 * @param rounded the tensors whose rounding it has asked for
 */
public record RankDeclarations(List<Declaration> declarations, List<String> errors, List<String> rounded) {
    public RankDeclarations(List<Declaration> declarations, List<String> errors) {
        this(declarations, errors, List.of());
    }

    /** Compressed, since layers are alike and every rank gets every rank's. */
    public byte[] toBytes() {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        try (DataOutputStream out = new DataOutputStream(new BufferedOutputStream(new DeflaterOutputStream(bytes)))) {
            for (List<String> texts : List.of(errors, rounded)) {
                out.writeInt(texts.size());
                for (String text : texts) {
                    write(out, text);
                }
            }
            out.writeInt(declarations.size());
            for (Declaration declaration : declarations) {
                ByteArrayOutputStream one = new ByteArrayOutputStream();
                write(new DataOutputStream(one), declaration);
                out.writeInt(one.size());
                one.writeTo(out);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }

    /** Replicas declare the same bytes, so they share what {@code known} has read already. */
    static RankDeclarations of(int rank, byte[] bytes, Map<ByteBuffer, Declaration> known) {
        try (InputStream in = new InflaterInputStream(new ByteArrayInputStream(bytes))) {
            Reader reader = new Reader(rank, ByteBuffer.wrap(in.readAllBytes()));
            List<String> errors = reader.list(reader::text);
            List<String> rounded = reader.list(reader::text);
            return new RankDeclarations(
                    reader.list(() -> known.computeIfAbsent(
                                    reader.frame(), frame -> new Reader(rank, frame.duplicate()).declaration())
                            .onRank(rank)),
                    errors,
                    rounded);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static void write(DataOutputStream out, Declaration declaration) throws IOException {
        out.writeInt(declaration.entry());
        write(out, declaration.name());
        out.writeBoolean(declaration.isTarget());
        write(out, declaration.view());
        out.writeInt(declaration.parts().size());
        for (Part part : declaration.parts()) {
            write(out, part.tensor());
            write(out, part.globalShape());
            write(out, part.blocks());
            write(out, part.box().from());
            write(out, part.box().to());
            write(out, part.localOffset());
        }
        TargetQuantization quantization = declaration.quantization();
        out.writeBoolean(quantization != null);
        if (quantization != null) {
            BlockFormat format = quantization.format();
            out.writeInt(format.rows());
            out.writeInt(format.columns());
            write(out, format.scaleType().name());
            out.writeBoolean(format.powerOfTwo());
            out.writeByte(quantization.dimensions());
            out.writeByte(quantization.axis());
            View scales = quantization.scales();
            out.writeBoolean(scales != null);
            if (scales != null) {
                write(out, scales);
            }
        }
    }

    private static void write(DataOutputStream out, View view) throws IOException {
        out.writeInt(view.slot());
        out.writeLong(view.windowOffset());
        write(out, view.dtype().name());
        write(out, view.shape());
        write(out, view.strides());
        ScaleTiling tiling = view.tiling();
        out.writeBoolean(tiling != null);
        if (tiling != null) {
            out.writeByte(tiling.kind());
            out.writeLong(tiling.rowStride());
            out.writeLong(tiling.columnStride());
            out.writeInt(tiling.blockRows());
            out.writeLong(tiling.rows());
        }
    }

    private static void write(DataOutputStream out, long[] values) throws IOException {
        out.writeByte(values.length);
        for (long value : values) {
            out.writeLong(value);
        }
    }

    private static void write(DataOutputStream out, String text) throws IOException {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        out.writeInt(bytes.length);
        out.write(bytes);
    }

    /** Arguments are evaluated from left to right, which is the order that they were written in. */
    private record Reader(int rank, ByteBuffer in) {
        Declaration declaration() {
            return new Declaration(
                    in.getInt(), text(), flag(), view(), list(this::part), flag() ? quantization() : null);
        }

        ByteBuffer frame() {
            int length = in.getInt();
            ByteBuffer frame = in.slice(in.position(), length);
            in.position(in.position() + length);
            return frame;
        }

        Part part() {
            return new Part(text(), longs(), text(), new Cuboid(longs(), longs()), longs());
        }

        TargetQuantization quantization() {
            BlockFormat format = new BlockFormat(in.getInt(), in.getInt(), DType.valueOf(text()), flag());
            return new TargetQuantization(format, in.get(), in.get(), flag() ? view() : null);
        }

        View view() {
            return new View(
                    rank, in.getInt(), in.getLong(), DType.valueOf(text()), longs(), longs(), flag() ? tiling() : null);
        }

        ScaleTiling tiling() {
            return new ScaleTiling(in.get(), in.getLong(), in.getLong(), in.getInt(), in.getLong());
        }

        <T> List<T> list(Supplier<T> item) {
            List<T> items = new ArrayList<>();
            for (int left = in.getInt(); left > 0; left--) {
                items.add(item.get());
            }
            return items;
        }

        long[] longs() {
            long[] values = new long[in.get()];
            Arrays.setAll(values, unused -> in.getLong());
            return values;
        }

        String text() {
            byte[] bytes = new byte[in.getInt()];
            in.get(bytes);
            return new String(bytes, StandardCharsets.UTF_8);
        }

        boolean flag() {
            return in.get() != 0;
        }
    }
}
