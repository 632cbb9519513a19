package dev.shunt.comm.internal.net;

import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** What a transport keeps for each open region. Looking one up allocates nothing; there are only a few. */
public final class RegionTable<T> {
    private record Entry<T>(int id, T value) {}

    private final List<Entry<T>> entries = new ArrayList<>();

    public void put(int id, T value) {
        entries.add(new Entry<>(id, value));
    }

    public @Nullable T get(int id) {
        for (int i = 0; i < entries.size(); i++) {
            if (entries.get(i).id == id) {
                return entries.get(i).value;
            }
        }
        return null;
    }

    public void remove(int id) {
        entries.removeIf(entry -> entry.id == id);
    }

    public List<T> values() {
        return entries.stream().map(Entry::value).toList();
    }
}
