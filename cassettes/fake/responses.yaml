# Recorded on 2027-01-04 from cachewrap's fake provider. Its counters are simulated.
interactions:
- request:
    body: '{"model":"gpt-6.1-sol","stream":true,"input":[{"type":"message","role":"system","content":[{"type":"input_text","text":"Northgate
      is a parcel depot, and you are its assistant. Answer in one sentence, by the
      rules below.\n\nWhen a parcel that is fragile arrives late, tell the sender
      and note it in the ledger. When a parcel that is chilled arrives late, tell
      the sender and note it in the ledger. When a parcel that is oversized arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is perishable arrives late, tell the sender and note it in the ledger. When
      a parcel that is unlabelled arrives late, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is chilled is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is oversized is
      refused at the door, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, tell the sender and
      note it in the ledger. When a parcel that is perishable misses its van, tell
      the sender and note it in the ledger. When a parcel that is unlabelled misses
      its van, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      fragile is found damaged, tell the sender and note it in the ledger. When a
      parcel that is chilled is found damaged, tell the sender and note it in the
      ledger. When a parcel that is oversized is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is found damaged, tell
      the sender and note it in the ledger. When a parcel that is perishable is found
      damaged, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is found damaged, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is held at customs, tell the sender and note it in the ledger.
      When a parcel that is chilled is held at customs, tell the sender and note it
      in the ledger. When a parcel that is oversized is held at customs, tell the
      sender and note it in the ledger.\n\nWhen a parcel that is insured is held at
      customs, tell the sender and note it in the ledger. When a parcel that is perishable
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, refund the postage and note it in the
      ledger. When a parcel that is chilled arrives late, refund the postage and note
      it in the ledger. When a parcel that is oversized arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is insured arrives late, refund
      the postage and note it in the ledger. When a parcel that is perishable arrives
      late, refund the postage and note it in the ledger. When a parcel that is unlabelled
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, refund the postage and note it in the
      ledger. When a parcel that is chilled is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is oversized is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      insured is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is perishable is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile misses its van, refund the postage and note it in the ledger. When a
      parcel that is chilled misses its van, refund the postage and note it in the
      ledger. When a parcel that is oversized misses its van, refund the postage and
      note it in the ledger.\n\nWhen a parcel that is insured misses its van, refund
      the postage and note it in the ledger. When a parcel that is perishable misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      unlabelled misses its van, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, refund the postage and note it in
      the ledger. When a parcel that is chilled is found damaged, refund the postage
      and note it in the ledger. When a parcel that is oversized is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is perishable is found damaged, refund the postage and note it in the ledger.
      When a parcel that is unlabelled is found damaged, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund
      the postage and note it in the ledger. When a parcel that is chilled is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger.","prompt_cache_breakpoint":{"mode":"explicit"}}]},{"type":"message","role":"user","content":"Find
      out why the morning''s parcels were late."},{"role":"system","content":"Current
      time: 2027-01-04 09:00:00"}],"max_output_tokens":16,"store":false}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:38955/v1/responses
  response:
    body:
      string: 'event: response.created

        data: {"type":"response.created","response":{"id":"resp_14ad1570237749b2b76cb5be","object":"response","created_at":1799074007,"model":"gpt-6.1-sol","status":"in_progress","output":[],"parallel_tool_calls":true,"previous_response_id":null,"tool_choice":"auto","tools":[],"usage":null},"sequence_number":0}


        event: response.output_item.added

        data: {"type":"response.output_item.added","output_index":0,"item":{"type":"message","id":"msg_b8002cbd9dc94e7a8a0ac0f6","status":"in_progress","role":"assistant","content":[]},"sequence_number":1}


        event: response.content_part.added

        data: {"type":"response.content_part.added","output_index":0,"item_id":"msg_b8002cbd9dc94e7a8a0ac0f6","content_index":0,"part":{"type":"output_text","text":"","annotations":[]},"sequence_number":2}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","output_index":0,"item_id":"msg_b8002cbd9dc94e7a8a0ac0f6","content_index":0,"delta":"ok","logprobs":[],"sequence_number":3}


        event: response.output_text.done

        data: {"type":"response.output_text.done","output_index":0,"item_id":"msg_b8002cbd9dc94e7a8a0ac0f6","content_index":0,"text":"ok","logprobs":[],"sequence_number":4}


        event: response.content_part.done

        data: {"type":"response.content_part.done","output_index":0,"item_id":"msg_b8002cbd9dc94e7a8a0ac0f6","content_index":0,"part":{"type":"output_text","text":"ok","annotations":[]},"sequence_number":5}


        event: response.output_item.done

        data: {"type":"response.output_item.done","output_index":0,"item":{"type":"message","id":"msg_b8002cbd9dc94e7a8a0ac0f6","status":"completed","role":"assistant","content":[{"type":"output_text","text":"ok","annotations":[]}]},"sequence_number":6}


        event: response.completed

        data: {"type":"response.completed","response":{"id":"resp_14ad1570237749b2b76cb5be","object":"response","created_at":1799074007,"model":"gpt-6.1-sol","status":"completed","output":[{"type":"message","id":"msg_b8002cbd9dc94e7a8a0ac0f6","status":"completed","role":"assistant","content":[{"type":"output_text","text":"ok","annotations":[]}]}],"parallel_tool_calls":true,"previous_response_id":null,"tool_choice":"auto","tools":[],"usage":{"input_tokens":1532,"input_tokens_details":{"cached_tokens":0,"cache_write_tokens":1523,"cache_write_tokens_details":{"ttl_30m_tokens":1523,"ttl_12h_tokens":0}},"output_tokens":1,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":1533}},"sequence_number":7}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"gpt-6.1-sol","stream":true,"input":[{"type":"message","role":"system","content":[{"type":"input_text","text":"Northgate
      is a parcel depot, and you are its assistant. Answer in one sentence, by the
      rules below.\n\nWhen a parcel that is fragile arrives late, tell the sender
      and note it in the ledger. When a parcel that is chilled arrives late, tell
      the sender and note it in the ledger. When a parcel that is oversized arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is perishable arrives late, tell the sender and note it in the ledger. When
      a parcel that is unlabelled arrives late, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is chilled is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is oversized is
      refused at the door, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, tell the sender and
      note it in the ledger. When a parcel that is perishable misses its van, tell
      the sender and note it in the ledger. When a parcel that is unlabelled misses
      its van, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      fragile is found damaged, tell the sender and note it in the ledger. When a
      parcel that is chilled is found damaged, tell the sender and note it in the
      ledger. When a parcel that is oversized is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is found damaged, tell
      the sender and note it in the ledger. When a parcel that is perishable is found
      damaged, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is found damaged, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is held at customs, tell the sender and note it in the ledger.
      When a parcel that is chilled is held at customs, tell the sender and note it
      in the ledger. When a parcel that is oversized is held at customs, tell the
      sender and note it in the ledger.\n\nWhen a parcel that is insured is held at
      customs, tell the sender and note it in the ledger. When a parcel that is perishable
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, refund the postage and note it in the
      ledger. When a parcel that is chilled arrives late, refund the postage and note
      it in the ledger. When a parcel that is oversized arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is insured arrives late, refund
      the postage and note it in the ledger. When a parcel that is perishable arrives
      late, refund the postage and note it in the ledger. When a parcel that is unlabelled
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, refund the postage and note it in the
      ledger. When a parcel that is chilled is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is oversized is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      insured is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is perishable is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile misses its van, refund the postage and note it in the ledger. When a
      parcel that is chilled misses its van, refund the postage and note it in the
      ledger. When a parcel that is oversized misses its van, refund the postage and
      note it in the ledger.\n\nWhen a parcel that is insured misses its van, refund
      the postage and note it in the ledger. When a parcel that is perishable misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      unlabelled misses its van, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, refund the postage and note it in
      the ledger. When a parcel that is chilled is found damaged, refund the postage
      and note it in the ledger. When a parcel that is oversized is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is perishable is found damaged, refund the postage and note it in the ledger.
      When a parcel that is unlabelled is found damaged, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund
      the postage and note it in the ledger. When a parcel that is chilled is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger.","prompt_cache_breakpoint":{"mode":"explicit"}}]},{"type":"message","role":"user","content":[{"type":"input_text","text":"Find
      out why the morning''s parcels were late.","prompt_cache_breakpoint":{"mode":"explicit"}}]},{"type":"message","role":"assistant","content":"Show
      me the scans of van 1."},{"type":"message","role":"user","content":"Van 1, stop
      1: delivered 1 minutes late.\nVan 1, stop 2: delivered 2 minutes late.\nVan
      1, stop 3: delivered 3 minutes late.\nVan 1, stop 4: delivered 4 minutes late.\nVan
      1, stop 5: delivered 5 minutes late.\nVan 1, stop 6: delivered 6 minutes late.\nVan
      1, stop 7: delivered 7 minutes late.\nVan 1, stop 8: delivered 8 minutes late.\nVan
      1, stop 9: delivered 9 minutes late.\nVan 1, stop 10: delivered 10 minutes late.\nVan
      1, stop 11: delivered 11 minutes late.\nVan 1, stop 12: delivered 12 minutes
      late.\nVan 1, stop 13: delivered 13 minutes late.\nVan 1, stop 14: delivered
      14 minutes late.\nVan 1, stop 15: delivered 15 minutes late.\nVan 1, stop 16:
      delivered 16 minutes late.\nVan 1, stop 17: delivered 0 minutes late.\nVan 1,
      stop 18: delivered 1 minutes late.\nVan 1, stop 19: delivered 2 minutes late.\nVan
      1, stop 20: delivered 3 minutes late.\nVan 1, stop 21: delivered 4 minutes late.\nVan
      1, stop 22: delivered 5 minutes late.\nVan 1, stop 23: delivered 6 minutes late.\nVan
      1, stop 24: delivered 7 minutes late.\nVan 1, stop 25: delivered 8 minutes late.\nVan
      1, stop 26: delivered 9 minutes late.\nVan 1, stop 27: delivered 10 minutes
      late.\nVan 1, stop 28: delivered 11 minutes late.\nVan 1, stop 29: delivered
      12 minutes late.\nVan 1, stop 30: delivered 13 minutes late."},{"role":"system","content":"Current
      time: 2027-01-04 09:00:20"}],"max_output_tokens":16,"store":false}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:38955/v1/responses
  response:
    body:
      string: 'event: response.created

        data: {"type":"response.created","response":{"id":"resp_35f100c594434f0ca38dc4da","object":"response","created_at":1799074007,"model":"gpt-6.1-sol","status":"in_progress","output":[],"parallel_tool_calls":true,"previous_response_id":null,"tool_choice":"auto","tools":[],"usage":null},"sequence_number":0}


        event: response.output_item.added

        data: {"type":"response.output_item.added","output_index":0,"item":{"type":"message","id":"msg_68741ad245a34cd49425a49b","status":"in_progress","role":"assistant","content":[]},"sequence_number":1}


        event: response.content_part.added

        data: {"type":"response.content_part.added","output_index":0,"item_id":"msg_68741ad245a34cd49425a49b","content_index":0,"part":{"type":"output_text","text":"","annotations":[]},"sequence_number":2}


        event: response.output_text.delta

        data: {"type":"response.output_text.delta","output_index":0,"item_id":"msg_68741ad245a34cd49425a49b","content_index":0,"delta":"ok","logprobs":[],"sequence_number":3}


        event: response.output_text.done

        data: {"type":"response.output_text.done","output_index":0,"item_id":"msg_68741ad245a34cd49425a49b","content_index":0,"text":"ok","logprobs":[],"sequence_number":4}


        event: response.content_part.done

        data: {"type":"response.content_part.done","output_index":0,"item_id":"msg_68741ad245a34cd49425a49b","content_index":0,"part":{"type":"output_text","text":"ok","annotations":[]},"sequence_number":5}


        event: response.output_item.done

        data: {"type":"response.output_item.done","output_index":0,"item":{"type":"message","id":"msg_68741ad245a34cd49425a49b","status":"completed","role":"assistant","content":[{"type":"output_text","text":"ok","annotations":[]}]},"sequence_number":6}


        event: response.completed

        data: {"type":"response.completed","response":{"id":"resp_35f100c594434f0ca38dc4da","object":"response","created_at":1799074007,"model":"gpt-6.1-sol","status":"completed","output":[{"type":"message","id":"msg_68741ad245a34cd49425a49b","status":"completed","role":"assistant","content":[{"type":"output_text","text":"ok","annotations":[]}]}],"parallel_tool_calls":true,"previous_response_id":null,"tool_choice":"auto","tools":[],"usage":{"input_tokens":1855,"input_tokens_details":{"cached_tokens":1523,"cache_write_tokens":323,"cache_write_tokens_details":{"ttl_30m_tokens":323,"ttl_12h_tokens":0}},"output_tokens":1,"output_tokens_details":{"reasoning_tokens":0},"total_tokens":1856}},"sequence_number":7}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
