# Recorded on 2027-01-04 from cachewrap's fake provider. Its counters are simulated.
interactions:
- request:
    body: '{"max_tokens":16,"messages":[{"role":"user","content":[{"type":"text","text":"Find
      out why the morning''s parcels were late.","cache_control":{"type":"ephemeral"}}]},{"role":"system","content":"Current
      time: 2027-01-04 09:00:00"}],"model":"claude-sonnet-5-5","stream":true,"system":[{"type":"text","text":"Northgate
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
      arrives late, refund the postage and note it in the ledger.","cache_control":{"type":"ephemeral"}}]}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:39863/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"msg_d5533e68898f4f4aac3eb2be","type":"message","role":"assistant","model":"claude-sonnet-5-5","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":9,"cache_read_input_tokens":0,"cache_creation_input_tokens":873,"cache_creation":{"ephemeral_5m_input_tokens":873,"ephemeral_1h_input_tokens":0},"output_tokens":1}}}


        event: content_block_start

        data: {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"","signature":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"Let
        me think."}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"fake.c1897a38d25411f3294be9c0."}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":0}


        event: content_block_start

        data: {"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"ok"}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":1}


        event: message_delta

        data: {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"input_tokens":9,"cache_read_input_tokens":0,"cache_creation_input_tokens":873,"output_tokens":5}}


        event: message_stop

        data: {"type":"message_stop"}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
- request:
    body: '{"max_tokens":16,"messages":[{"role":"user","content":"Find out why the
      morning''s parcels were late."},{"role":"assistant","content":"Show me the scans
      of van 1."},{"role":"user","content":[{"type":"text","text":"Van 1, stop 1:
      delivered 1 minutes late.\nVan 1, stop 2: delivered 2 minutes late.\nVan 1,
      stop 3: delivered 3 minutes late.\nVan 1, stop 4: delivered 4 minutes late.\nVan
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
      12 minutes late.\nVan 1, stop 30: delivered 13 minutes late.","cache_control":{"type":"ephemeral"}}]},{"role":"system","content":"Current
      time: 2027-01-04 09:00:20"}],"model":"claude-sonnet-5-5","stream":true,"system":[{"type":"text","text":"Northgate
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
      arrives late, refund the postage and note it in the ledger.","cache_control":{"type":"ephemeral"}}]}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:39863/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"msg_bd77e01e8f3d4ae0a0a2e246","type":"message","role":"assistant","model":"claude-sonnet-5-5","content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":9,"cache_read_input_tokens":873,"cache_creation_input_tokens":323,"cache_creation":{"ephemeral_5m_input_tokens":323,"ephemeral_1h_input_tokens":0},"output_tokens":1}}}


        event: content_block_start

        data: {"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":"","signature":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"Let
        me think."}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"fake.c7ca656bf6157554541dc7fa."}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":0}


        event: content_block_start

        data: {"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":1,"delta":{"type":"text_delta","text":"ok"}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":1}


        event: message_delta

        data: {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"input_tokens":9,"cache_read_input_tokens":873,"cache_creation_input_tokens":323,"output_tokens":5}}


        event: message_stop

        data: {"type":"message_stop"}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
