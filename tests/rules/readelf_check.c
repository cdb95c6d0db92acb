/* Usage: readelf -wNF FILE | readelf_check FILE
 *
 * Checks each row that readelf prints against our full row and our table, at its first and last
 * byte. Prints "ROWS rows, PACKED packed, WRONG wrong".
 */
#include <stdio.h>

#include "binary.h"
#include "rules/table.h"

static struct unwind_info info;
static const uint32_t *table;
static size_t row_count, packed_count, wrong_count;

static void expect(bool holds, uint64_t address, const char *what)
{
    if (!holds && wrong_count++ < 20)
        printf("%#lx: %s\n", (unsigned long)address, what);
}

static int column_named(const char *name, const struct row *row)
{
    if (g_str_equal(name, "ra"))
        return row->ra_column;
    for (int i = 0; i < ROW_COLUMNS && i < info.arch->register_count; i++)
        if (g_str_equal(name, info.arch->register_names[i]))
            return i;
    return -1; /* a vector register */
}

/* readelf prints "u" both for a register that is lost and for one that is not yet mentioned. */
static bool location_reads(struct location location, const char *text)
{
    char ours[32];
    switch (location.kind) {
    case LOCATION_SAME:
        return g_str_equal(text, "s") || g_str_equal(text, "u");
    case LOCATION_UNDEFINED:
        return g_str_equal(text, "u");
    case LOCATION_EXPRESSION:
        return g_str_equal(text, "exp");
    case LOCATION_VALUE_EXPRESSION:
        return g_str_equal(text, "vexp");
    case LOCATION_REGISTER:
        snprintf(ours, sizeof ours, "r%d", location.operand);
        return g_str_equal(text, ours);
    default:
        snprintf(ours, sizeof ours, "%c%+d", location.kind == LOCATION_VALUE_OFFSET ? 'v' : 'c',
                 location.operand);
        return g_str_equal(text, ours);
    }
}

/* A slot below sp has been popped, or is in the red zone. */
static bool offset_reads(struct rule rule, uint32_t offset, const char *text)
{
    if (text[0] != 'c')
        return offset == 0 && strchr("su", text[0]);
    long theirs = -strtol(text + 1, NULL, 10);
    return offset == theirs || (offset == 0 && rule.kind == RULE_SP && theirs > rule.cfa_offset);
}

static void check_rule(uint64_t address, const char *cfa, const char *ra, const char *fp)
{
    struct rule rule = table_lookup(table, address);
    expect(rule_equal(rule, usp_unwind_info_rule(&info, address)), address, "table and CFI differ");
    if (rule.kind == RULE_SP || rule.kind == RULE_FP) {
        char ours[32];
        snprintf(ours, sizeof ours, "%s+%u",
                 info.arch->register_names[rule.kind == RULE_SP ? info.arch->sp : info.arch->fp],
                 rule.cfa_offset);
        expect(g_str_equal(cfa, ours) && offset_reads(rule, rule.ra_offset, ra) &&
                   offset_reads(rule, rule.fp_offset, fp),
               address, "packed rule");
    } else if (rule.kind == RULE_END) {
        expect(g_str_equal(ra, "u"), address, "not outermost");
    } else {
        expect(rule.kind == RULE_COMPLEX || (rule.kind != RULE_NONE && g_str_equal(cfa, "exp")),
               address, "kind of rule");
    }
}

static void check_address(uint64_t address, char **names, char **values)
{
    struct row row;
    if (usp_unwind_info_row(&info, address, &row) != ROW_FOUND) {
        expect(false, address, "no row");
        return;
    }
    char cfa[32] = "exp";
    if (row.cfa_kind == CFA_REGISTER)
        snprintf(cfa, sizeof cfa, "%s%+d", info.arch->register_names[row.cfa_register],
                 row.cfa_offset);
    expect(g_str_equal(values[1], cfa), address, "CFA");

    const char *ra = "u", *fp = "u";
    uint64_t unlisted = UINT32_MAX;
    for (size_t i = 2; names[i] && values[i]; i++) {
        int column = column_named(names[i], &row);
        if (column < 0)
            continue;
        unlisted &= ~REGISTER_BIT(column);
        expect(location_reads(row.columns[column], values[i]), address, names[i]);
        ra = column == row.ra_column ? values[i] : ra;
        fp = column == info.arch->fp ? values[i] : fp;
    }
    for (int column = 0; column < ROW_COLUMNS; column++)
        if (unlisted & REGISTER_BIT(column))
            expect(row.columns[column].kind == LOCATION_SAME, address, "a column too many");
    check_rule(address, values[1], ra, fp);
}

/* Leaves out the "(rdi)" that follows an "r5". */
static char **words_of(const char *line)
{
    g_autofree char *copy = g_strdup(line);
    GPtrArray *words = g_ptr_array_new();
    for (char *rest, *word = strtok_r(copy, " \n", &rest); word;
         word = strtok_r(NULL, " \n", &rest))
        if (word[0] != '(')
            g_ptr_array_add(words, g_strdup(word));
    g_ptr_array_add(words, NULL);
    return (char **)g_ptr_array_free(words, false);
}

static void check_row(const char *heading, const char *line, uint64_t start, uint64_t end)
{
    if (start >= end || !heading || !line)
        return;
    g_auto(GStrv) names = words_of(heading);
    g_auto(GStrv) values = words_of(line);
    check_address(start, names, values);
    check_address(end - 1, names, values);
    row_count++;
    packed_count += table_lookup(table, start).kind != RULE_COMPLEX;
}

/* An entry's lines: its title, then perhaps a heading and rows. An FDE with none has its CIE's. */
static void check_entry(GPtrArray *entry, GHashTable *cies)
{
    char **lines = (char **)entry->pdata;
    if (strstr(lines[0], " CIE") && entry->len >= 3)
        g_hash_table_insert(cies, (void *)strtoul(lines[0], NULL, 16), g_ptr_array_ref(entry));
    const char *cie = strstr(lines[0], "FDE cie="), *range = strstr(lines[0], " pc=");
    if (!cie || !range)
        return;
    char *dots;
    uint64_t start = strtoull(range + 4, &dots, 16), end = strtoull(dots + 2, NULL, 16);

    GPtrArray *defaults = g_hash_table_lookup(cies, (void *)strtoul(cie + 8, NULL, 16));
    if (entry->len < 3 && defaults)
        check_row(defaults->pdata[1], defaults->pdata[2], start, end);
    for (size_t i = 2; i < entry->len; i++) {
        uint64_t next = i + 1 < entry->len ? strtoull(lines[i + 1], NULL, 16) : end;
        check_row(lines[1], lines[i], strtoull(lines[i], NULL, 16), MIN(next, end));
    }
    expect(rule_equal(table_lookup(table, end), usp_unwind_info_rule(&info, end)), end, "padding");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    open_binary(argv[1], &info);
    table = usp_unwind_info_compile(&info);

    GHashTable *cies = g_hash_table_new(NULL, NULL);
    GPtrArray *entry = g_ptr_array_new_with_free_func(g_free);
    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        if (line[0] != '\n') {
            g_ptr_array_add(entry, g_strdup(line));
        } else if (entry->len) {
            check_entry(entry, cies);
            g_ptr_array_unref(entry);
            entry = g_ptr_array_new_with_free_func(g_free);
        }
    }
    printf("%zu rows, %zu packed, %zu wrong\n", row_count, packed_count, wrong_count);
    return wrong_count != 0;
}
