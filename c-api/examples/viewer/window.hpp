// The main window. It has no thread or timer of its own: gpuhost wakes the main loop when a band is
// finished or an event has come.

#ifndef VIEWER_WINDOW_HPP
#define VIEWER_WINDOW_HPP

#include <QImage>
#include <QWidget>

#include "render.hpp"

class GpuPage;
class QLabel;
class QPlainTextEdit;
class QPushButton;

class Window : public QWidget {
public:
    Window();
    ~Window() override;

    const QImage &picture() const { return image; }

private:
    void set_up_widgets();

    // Returns a callback that any thread may call, and that makes the main loop call `method`.
    gpuhost::Wake on_main_loop(void (Window::*method)());
    // Adds a line to the log view. Any thread may call it.
    void post_log_line(const char *line);

    // Updates the GPU page after the host's events, and saves the user's choices.
    void take_events();
    void start_render();
    void start_band();
    // Draws the band that has just finished, and starts the next.
    void take_band();
    void end_render(const QString &summary);

    QImage image;
    QLabel *view;
    QLabel *status;
    QPushButton *render_button;
    QPushButton *cancel_button;
    QPlainTextEdit *log_view;

    gpuhost::Log log;
    gpuhost::Host host;
    GpuPage *gpu_page;
    gpuhost::Events events;

    // The state of the render that is under way. A band's job may outlive the window, so the job
    // shares ownership of `cancel`.
    std::shared_ptr<gpuhost::Cancel> cancel;
    gpuhost::Task<gpuhost::Done<Pixels>> band;
    // The first row of the current band.
    int top = 0;
    // The first reason for a fallback in this render, or empty.
    QString fell_back;
};

#endif
