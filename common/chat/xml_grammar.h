/* The grammar of a call in the form that call_xml.c reads. A string is not JSON there, so the top of a strict tool's
 * schema is taken apart here, and only the values of other types are left to llguidance. */
#ifndef TS_COMMON_CHAT_XML_GRAMMAR_H
#define TS_COMMON_CHAT_XML_GRAMMAR_H

#include "common/chat/rule_writer.h"

/* As ts_call_format's `put_call`. */
void ts_xml_put_call(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function);

#endif
