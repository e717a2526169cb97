#include "cli/line_reader.h"

#include "cli/process.h"
#include "common/formats/file.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

enum {
    WATCH_MILLISECONDS = 100,
    RECALLED_LINES = 1000,
    INPUT_BYTES = 4096,
};

/* Bracketed paste: once asked to, a terminal puts these marks around pasted text. */
static const char PASTE_ON[] = "\033[?2004h";
static const char PASTE_OFF[] = "\033[?2004l";
static const char PASTE_START[] = "\033[200~";
static const wchar_t PASTE_END[] = L"\033[201~";

struct ts_line_reader {
    ts_status (*watch)(void *watched);
    void *watched;
    bool is_typed, has_begun;
    char input[INPUT_BYTES];
    size_t taken, held; /* bytes of `input` */
    ts_status status;   /* of the editor's reading */
    EditLine *editor;   /* NULL unless it can also draw on a terminal */
    History *history;
    bool marks_pastes;
};

/* The window was resized, or the process goes on after Ctrl-Z. */
static volatile sig_atomic_t terminal_changed;

static void note_terminal_change(int number) {
    (void)number;
    terminal_changed = 1;
}

static void take_terminal(ts_line_reader *reader, bool taking) {
    el_set(reader->editor, EL_PREP_TERM, (int)taking);
    fputs(!reader->marks_pastes ? "" : taking ? PASTE_ON : PASTE_OFF, stderr);
}

static void redraw(ts_line_reader *reader) {
    terminal_changed = 0;
    take_terminal(reader, false);
    take_terminal(reader, true);
    el_resize(reader->editor);
    fputc('\r', stderr);
    el_set(reader->editor, EL_REFRESH);
}

/* Gives EOF at the end. It polls, since a signal may come just before a read, or to another thread. */
static ts_status next_byte(ts_line_reader *reader, int *byte) {
    while (reader->taken == reader->held) {
        if (ts_process_signal != 0) {
            return TS_FAIL(TS_CANCELLED, "interrupted");
        }
        if (terminal_changed && reader->editor != NULL) {
            redraw(reader);
        }
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, WATCH_MILLISECONDS) <= 0) {
            TS_TRY(reader->watch(reader->watched));
            continue;
        }
        ssize_t bytes = read(STDIN_FILENO, reader->input, sizeof reader->input);
        if (bytes == 0) {
            *byte = EOF;
            return TS_OK;
        }
        if (bytes < 0 && errno != EINTR && errno != EAGAIN) {
            return TS_FAIL(TS_UNAVAILABLE, "standard input: %s", strerror(errno));
        }
        reader->taken = 0;
        reader->held = bytes > 0 ? (size_t)bytes : 0;
    }
    *byte = (unsigned char)reader->input[reader->taken++];
    return TS_OK;
}

static ts_status read_plainly(ts_line_reader *reader, ts_buffer *line, bool *has_ended) {
    int byte;
    TS_TRY(next_byte(reader, &byte));
    *has_ended = byte == EOF;
    while (byte != EOF && byte != '\n') {
        TS_TRY(ts_buffer_append(line, &(char){(char)byte}, 1));
        TS_TRY(next_byte(reader, &byte));
    }
    if (line->bytes > 0 && ((char *)line->data)[line->bytes - 1] == '\r') {
        line->bytes--;
    }
    if (!reader->has_begun && line->bytes > 0) {
        ts_buffer_drop_front(line, ts_byte_order_mark_bytes(line->data, line->bytes));
    }
    reader->has_begun = true;
    return TS_OK;
}

/* What libedit calls. */

static ts_line_reader *reader_of(EditLine *editor) {
    void *reader = NULL;
    el_get(editor, EL_CLIENTDATA, &reader);
    return reader;
}

static char *prompt(EditLine *editor) {
    (void)editor;
    return (char *)"> ";
}

/* Gives 1, or 0 at the end and after a failure. Bytes that form no character are passed over. */
static int next_character(EditLine *editor, wchar_t *character) {
    ts_line_reader *reader = reader_of(editor);
    for (mbstate_t state = {0}; reader->status == TS_OK;) {
        int byte = EOF;
        reader->status = next_byte(reader, &byte);
        if (byte == EOF) {
            break;
        }
        bool is_inside = !mbsinit(&state);
        size_t used = mbrtowc(character, &(char){(char)byte}, 1, &state);
        if (used == (size_t)-1) {
            state = (mbstate_t){0};
            reader->taken -= is_inside; /* it may start the next one */
        } else if (used != (size_t)-2) {
            return 1;
        }
    }
    *character = L'\0';
    return 0;
}

static unsigned char insert_line_break(EditLine *editor, wint_t key) {
    (void)key;
    return el_winsertstr(editor, L"\n") == 0 ? CC_REFRESH : CC_ERROR;
}

static ts_status read_paste(EditLine *editor, ts_buffer *text) {
    const size_t end_bytes = sizeof PASTE_END - sizeof(wchar_t);
    wchar_t character;
    wchar_t partner = L'\0'; /* of a CR or LF that has just come; the terminal may have swapped the two */
    while (next_character(editor, &character) == 1) {
        bool is_break = character == L'\r' || character == L'\n';
        bool is_dropped = character == partner || character == L'\0';
        partner = is_break && !is_dropped ? L'\r' + L'\n' - character : L'\0';
        TS_TRY(is_dropped ? TS_OK : ts_buffer_append(text, is_break ? L"\n" : &character, sizeof character));
        if (text->bytes >= end_bytes &&
            memcmp((char *)text->data + text->bytes - end_bytes, PASTE_END, end_bytes) == 0) {
            text->bytes -= end_bytes;
            break;
        }
    }
    return ts_buffer_append(text, L"", sizeof(wchar_t));
}

static unsigned char insert_paste(EditLine *editor, wint_t key) {
    (void)key;
    ts_buffer text = {0};
    bool is_inserted = read_paste(editor, &text) == TS_OK && el_winsertstr(editor, text.data) == 0;
    ts_buffer_free(&text);
    return is_inserted ? CC_REFRESH : CC_ERROR;
}

static ts_status start_editor(ts_line_reader *reader) {
    /* Models take UTF-8, and in the C locale, as in a container, libedit would drop all but ASCII. */
    if (setlocale(LC_CTYPE, "") == NULL || strcmp(nl_langinfo(CODESET), "UTF-8") != 0) {
        setlocale(LC_CTYPE, "C.UTF-8");
    }
    reader->history = history_init();
    EditLine *editor = reader->editor = el_init("treespec", stdin, stderr, stderr);
    if (reader->history == NULL || editor == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    HistEvent event;
    history(reader->history, &event, H_SETSIZE, RECALLED_LINES);
    history(reader->history, &event, H_SETUNIQUE, 1);
    el_set(editor, EL_HIST, history, reader->history);
    el_set(editor, EL_CLIENTDATA, reader);
    el_set(editor, EL_GETCFN, next_character);
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_EDITOR, "emacs");
    el_wset(editor, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_wset(editor, EL_ADDFN, L"insert-line-break", L"Start another line", insert_line_break);
    const char *const keys[][2] = {{"\033\r", "insert-line-break"},    {"\033\n", "insert-line-break"},
                                   {"\033[3~", "ed-delete-next-char"}, {"\033[1;5C", "em-next-word"},
                                   {"\033[1;5D", "ed-prev-word"},      {"^W", "ed-delete-prev-word"},
                                   {"^R", "em-inc-search-prev"}};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        el_set(editor, EL_BIND, keys[i][0], keys[i][1], NULL);
    }
    el_source(editor, NULL);
    /* After ~/.editrc, since choosing an editor there drops every binding. */
    el_set(editor, EL_BIND, PASTE_START, "insert-paste", NULL);
    const char *terminal = getenv("TERM");
    reader->marks_pastes = terminal != NULL && strcmp(terminal, "dumb") != 0;
    struct sigaction action = {.sa_handler = note_terminal_change, .sa_flags = SA_RESTART};
    sigaction(SIGWINCH, &action, NULL);
    sigaction(SIGCONT, &action, NULL);
    return TS_OK;
}

static ts_status read_edited(ts_line_reader *reader, ts_buffer *line, bool *has_ended) {
    reader->status = TS_OK;
    terminal_changed = 0;
    el_resize(reader->editor);
    take_terminal(reader, true);
    int bytes = 0;
    const char *typed = el_gets(reader->editor, &bytes);
    take_terminal(reader, false);
    *has_ended = typed == NULL || bytes <= 0;
    if (*has_ended || reader->status != TS_OK) {
        fputc('\n', stderr);
        return reader->status;
    }
    /* A paste often brings a line break of its own. */
    size_t kept = strlen(typed);
    while (kept > 0 && typed[kept - 1] == '\n') {
        kept--;
    }
    TS_TRY(ts_buffer_append(line, typed, kept));
    TS_TRY(ts_buffer_append(line, "", 1));
    if (--line->bytes > 0) {
        history(reader->history, &(HistEvent){0}, H_ENTER, line->data);
    }
    return TS_OK;
}

ts_status ts_line_reader_create(ts_status (*watch)(void *watched), void *watched, ts_line_reader **out) {
    ts_line_reader *reader = *out = malloc(sizeof *reader);
    if (reader == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *reader = (ts_line_reader){.watch = watch, .watched = watched, .is_typed = isatty(STDIN_FILENO)};
    return reader->is_typed && isatty(STDERR_FILENO) ? start_editor(reader) : TS_OK;
}

void ts_line_reader_destroy(ts_line_reader *reader) {
    if (reader == NULL) {
        return;
    }
    if (reader->editor != NULL) {
        el_end(reader->editor);
    }
    if (reader->history != NULL) {
        history_end(reader->history);
    }
    free(reader);
}

bool ts_line_reader_is_typed(const ts_line_reader *reader) {
    return reader->is_typed;
}

ts_status ts_line_reader_next(ts_line_reader *reader, ts_buffer *line, bool *has_ended) {
    line->bytes = 0;
    return reader->editor != NULL ? read_edited(reader, line, has_ended) : read_plainly(reader, line, has_ended);
}
